package api

func (s *server) previewRoutes() {}
