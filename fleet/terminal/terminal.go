// Package terminal joins a WebSocket to the terminal of a process in a sandbox. The
// process outlives the socket, so a client can attach again and go on where it stopped.
//
// Binary messages are the terminal's bytes, both ways. Text messages are JSON; see message.
package terminal

import (
	"context"
	"net/http"
	"time"

	"github.com/coder/websocket"

	"paddock/fleet/access"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/standing"
	"paddock/vm/guestpb"
)

// The limits.
const (
	MaxMessageBytes = access.MaxInputBytes // of a client's message
	MaxSide         = 1000                 // rows or columns
	// KeepAlivePeriod is the longest that the server stays silent.
	KeepAlivePeriod = 15 * time.Second
)

// Service opens terminals. Package access checks the caller's scope and writes the audit log.
type Service struct {
	Access   *access.Service
	Standing *standing.Checker
}

// StartShell starts the default user's login shell on a terminal.
func (s Service) StartShell(ctx context.Context, target access.Target, cols, rows int) (id.Process, error) {
	size, err := checkSize(cols, rows)
	if err != nil {
		return "", err
	}
	started, err := s.Access.Start(ctx, target, &guestpb.StartRequest{Command: `exec "${SHELL:-/bin/sh}" -l`, Pty: size})
	return started.ID, err
}

func checkSize(cols, rows int) (*guestpb.PtySize, error) {
	if min(cols, rows) < 1 || max(cols, rows) > MaxSide {
		return nil, fault.Invalidf("cols and rows must be from 1 to %d", MaxSide)
	}
	return &guestpb.PtySize{Cols: uint32(cols), Rows: uint32(rows)}, nil
}

// Attach finds a process that has a terminal, and begins to read its output at an offset.
// Call Serve on the result. The session ends with ctx, or with the caller's standing.
func (s Service) Attach(ctx context.Context, target access.Target, process id.Process, offset uint64) (*Session, error) {
	found, err := s.Access.Process(ctx, target, process)
	if err != nil {
		return nil, err
	}
	if !found.GetPty() {
		return nil, fault.New(fault.Conflict, "no_pty", "the process has no terminal; start it with pty")
	}
	ctx, release := s.Standing.While(ctx, target.Caller)
	ctx, end := context.WithCancelCause(ctx)
	output, err := s.Access.Events(ctx, target, process, offset)
	if err != nil {
		end(nil)
		release()
		return nil, err
	}
	output.EndOnDrain()
	return &Session{
		ctx: ctx, end: end, release: release, output: output, process: process, offset: offset,
		write:  func(data []byte) error { return s.Access.Input(ctx, target, process, data, false) },
		resize: func(size *guestpb.PtySize) error { return s.Access.Resize(ctx, target, process, size) },
	}, nil
}

// Origins says which pages may open a socket. Browsers send cookies with a handshake from any site.
type Origins bool

// SameOrigin is for a request that a cookie vouches for, and AnyOrigin for one that brought its own credential.
const (
	SameOrigin Origins = false
	AnyOrigin  Origins = true
)

// Serve answers the handshake, and carries the session to its end. It returns what cut the
// session short, of which the client has been told; it is nil after an exit or a hang-up.
func (s *Session) Serve(w http.ResponseWriter, r *http.Request, origins Origins) error {
	defer s.release()
	defer s.output.Close()
	defer s.end(nil)
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: bool(origins)})
	if err != nil {
		return fault.Invalidf("the WebSocket handshake was refused").Because(err)
	}
	defer socket.CloseNow() //nolint:errcheck // it fails only if the socket is closed
	socket.SetReadLimit(MaxMessageBytes)
	return s.run(socket)
}
