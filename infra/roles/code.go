package roles

import (
	"context"

	"paddock/fleet/code"
)

func (s *Server) openCode(context.Context, ServerOptions) error {
	s.code = code.New(s.access, s.fleet.PortTransport)
	return nil
}
