package api

func (s *server) templateRoutes() {}
