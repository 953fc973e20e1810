package api

func (s *server) usageRoutes() {}
