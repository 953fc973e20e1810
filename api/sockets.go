package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/coder/websocket"
	"github.com/danielgtaylor/huma/v2"

	"paddock/api/wire"
	"paddock/fleet"
	"paddock/fleet/terminal"
	"paddock/tenants/fault"
)

const tunnelChunkBytes = 32 << 10

func (s *server) socketRoutes() {
	route(s, "GET /v1/sandboxes/{id}/processes/{pid}/terminal", "attachTerminal", "Attach to a process's terminal", s.attachTerminal, takesToken,
		upgrades(`Binary messages are the terminal's bytes. Text messages are JSON with a "type": resize from the client; attached, gap, keepalive, then exit or error from the server.`))
	route(s, "GET /v1/sandboxes/{id}/ports/{port}", "connectPort", "Open a TCP connection to a port", s.connectPort,
		upgrades(`Binary messages are the connection's bytes. The text message eof ends one direction.`))
}

// upgrades documents a route that is a WebSocket.
func upgrades(description string) option {
	return func(_ *server, o *huma.Operation) {
		o.DefaultStatus = http.StatusSwitchingProtocols
		o.Responses["101"] = &huma.Response{Description: "A WebSocket. " + description}
	}
}

func checkHandshake(ctx context.Context) error {
	if !strings.EqualFold(exchangeOf(ctx).request.Header.Get("Upgrade"), "websocket") {
		return fault.New(fault.Invalid, "websocket_required", "this route is a WebSocket, over HTTP/1.1; a proxy on the way must pass on the header Upgrade")
	}
	return nil
}

func (s *server) attachTerminal(ctx context.Context, in *struct {
	InProcess
	Offset uint64 `query:"offset" doc:"How many bytes of output to skip, to go on where an earlier socket stopped."`
	Token  string `query:"token" doc:"The process's token, for a client that cannot set a header."`
},
) (*huma.StreamResponse, error) {
	if err := checkHandshake(ctx); err != nil {
		return nil, err
	}
	session, err := terminal.Service{Access: s.Access, Standing: s.Standing}.Attach(ctx, in.target(ctx), in.PID, in.Offset)
	if err != nil {
		return nil, err
	}
	return &huma.StreamResponse{Body: func(huma.Context) {
		e := exchangeOf(ctx)
		if err := session.Serve(e.reply, e.request, terminal.AnyOrigin); err != nil {
			_ = newProblem(ctx, err) // for the log
		}
	}}, nil
}

func (s *server) connectPort(ctx context.Context, in *AtPort) (*huma.StreamResponse, error) {
	if err := checkHandshake(ctx); err != nil {
		return nil, err
	}
	port, err := s.Fleet.Forward(ctx, callerOf(ctx), in.ID, uint16(in.Port))
	if err != nil {
		return nil, err
	}
	return &huma.StreamResponse{Body: func(huma.Context) {
		defer port.Close()
		e := exchangeOf(ctx)
		// No credential of this API is ambient, so the page that opens a socket does not matter.
		if socket, err := websocket.Accept(e.reply, e.request, &websocket.AcceptOptions{InsecureSkipVerify: true}); err == nil {
			tunnel(ctx, socket, port)
		}
	}}, nil
}

// tunnel copies both ways until the client closes, a side fails, or ctx ends. Only a socket
// that was told wire.TunnelEOF has had all that the port sent.
func tunnel(ctx context.Context, socket *websocket.Conn, port fleet.PortConn) {
	defer socket.CloseNow() //nolint:errcheck // it fails only if the socket is closed
	defer context.AfterFunc(ctx, func() { port.Close() })()
	socket.SetReadLimit(-1) // messages are streamed
	received := make(chan struct{})
	go func() {
		defer close(received)
		defer port.Close()
		receive(ctx, socket, port)
	}()
	for chunk := make([]byte, tunnelChunkBytes); ; {
		n, err := port.Read(chunk)
		if n > 0 && socket.Write(ctx, websocket.MessageBinary, chunk[:n]) != nil {
			return
		}
		if errors.Is(err, io.EOF) && socket.Write(ctx, websocket.MessageText, []byte(wire.TunnelEOF)) == nil {
			<-received
		}
		if err != nil {
			return
		}
	}
}

// receive returns once the socket has ended, or the port takes no more.
func receive(ctx context.Context, socket *websocket.Conn, port fleet.PortConn) {
	for chunk := make([]byte, tunnelChunkBytes); ; {
		kind, message, err := socket.Reader(ctx)
		switch {
		case err != nil:
		case kind == websocket.MessageBinary:
			_, err = io.CopyBuffer(port, message, chunk)
		default:
			if text, _ := io.ReadAll(io.LimitReader(message, int64(len(wire.TunnelEOF))+1)); string(text) != wire.TunnelEOF {
				_ = socket.Close(websocket.StatusUnsupportedData, "send bytes as binary messages; the only text message is "+wire.TunnelEOF)
				return
			}
			err = port.CloseWrite()
		}
		if err != nil {
			return
		}
	}
}
