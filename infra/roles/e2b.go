package roles

import (
	"context"
	"net/http"
)

func (s *Server) e2bFront(_ context.Context, _ ServerOptions, next http.Handler) (http.Handler, error) {
	return next, nil
}

// e2bEnv is what dev's env file tells the E2B SDKs, as NAME=value.
func (d *Dev) e2bEnv() []string { return nil }
