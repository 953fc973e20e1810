package roles

import (
	"context"
	"net/http"
)

// ConsoleOptions are the settings of the console.
type ConsoleOptions struct{}

// people is the services that know who may sign in.
type people struct{}

func (s *Server) openPeople(context.Context, ServerOptions) error { return nil }

func (s *Server) consoleFront(_ context.Context, _ ServerOptions, next http.Handler) (http.Handler, error) {
	return next, nil
}
