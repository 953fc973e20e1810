package roles

import (
	"context"
	"net/http"
)

func (s *Server) envdFront(_ context.Context, _ ServerOptions, next http.Handler) (http.Handler, error) {
	return next, nil
}
