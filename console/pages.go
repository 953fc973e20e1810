package console

func (s *server) pageRoutes() {}
