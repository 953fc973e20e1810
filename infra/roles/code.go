package roles

import (
	"context"
)

func (s *Server) openCode(context.Context, ServerOptions) error { return nil }
