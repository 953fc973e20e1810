package server

import (
	"context"
	"net"
	"net/http"
)

// Track treats a connection from the host that is served elsewhere like an open
// call: it keeps the sandbox from idling, and is dropped after a restore.
func (s *Server) Track(conn net.Conn) (ended func()) {
	s.conns.opened(context.Background(), conn)
	s.countCall(1)
	return func() {
		s.countCall(-1)
		s.conns.changed(conn, http.StateClosed)
	}
}
