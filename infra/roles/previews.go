package roles

import (
	"context"
	"net"
	"net/http"
)

// PreviewOptions say where sandboxes are served.
type PreviewOptions struct{}

func (s *Server) openPreviews(context.Context, ServerOptions) error { return nil }

func (s *Server) previewFront(_ context.Context, _ ServerOptions, next http.Handler) (http.Handler, error) {
	return next, nil
}

func (s *Server) serveTenants(_ context.Context, o ServerOptions, listener net.Listener, handler http.Handler) error {
	s.front.serve(listener, nil, handler, o.Log)
	return nil
}

// previewEnv is what dev's env file says about previews, as NAME=value.
func (s *Server) previewEnv() []string { return nil }
