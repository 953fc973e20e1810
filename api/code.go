package api

func (s *server) codeRoutes() {}
