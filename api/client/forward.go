package client

import (
	"context"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/coder/websocket"

	"paddock/api/wire"
)

// pingPeriod keeps a proxy on the way from taking a quiet connection for a dead one.
const pingPeriod = 20 * time.Second

// PortConn is a TCP connection to a port of a sandbox. One Read and one Write may run at once.
type PortConn struct {
	client  *Client
	socket  *websocket.Conn
	message io.Reader // being read
	ended   bool
	close   context.CancelFunc
}

// DialPort connects to a port of a sandbox, whose listener may be on loopback. If nothing listens,
// it fails at once with the code "port_closed". ctx bounds only the dial.
func (c *Client) DialPort(ctx context.Context, sandbox string, port int) (*PortConn, error) {
	for retry := c.newRetrier(); ; {
		socket, err := c.dial(ctx, get("sandboxes", sandbox, "ports", strconv.Itoa(port)))
		if err == nil {
			open, cancel := context.WithCancel(context.Background())
			go keepOpen(open, socket)
			return &PortConn{client: c, socket: socket, close: cancel}, nil
		}
		if HasCode(err, "port_closed") {
			return nil, err
		}
		if err := retry.pause(ctx, err, 0); err != nil {
			return nil, err
		}
	}
}

// keepOpen sends empty messages, since a ping is answered only while the other side is reading.
func keepOpen(ctx context.Context, socket *websocket.Conn) {
	for sleep(ctx, pingPeriod) == nil {
		if socket.Write(context.Background(), websocket.MessageBinary, nil) != nil {
			return
		}
	}
}

// Read returns io.EOF only if the port ended its side. A connection that is cut gives a *ConnectionError.
func (p *PortConn) Read(data []byte) (int, error) {
	for !p.ended {
		if p.message == nil {
			kind, message, err := p.socket.Reader(context.Background())
			if err != nil {
				return 0, p.client.broken(err)
			}
			if p.message, p.ended = message, kind == websocket.MessageText; p.ended {
				_, _ = io.Copy(io.Discard, message)
				break
			}
		}
		n, err := p.message.Read(data)
		if err == io.EOF {
			p.message = nil
		} else if err != nil {
			return n, p.client.broken(err)
		}
		if n > 0 || len(data) == 0 {
			return n, nil
		}
	}
	return 0, io.EOF
}

func (p *PortConn) Write(data []byte) (int, error) {
	if err := p.socket.Write(context.Background(), websocket.MessageBinary, data); err != nil {
		return 0, p.client.broken(err)
	}
	return len(data), nil
}

// CloseWrite tells the port that nothing more will be written.
func (p *PortConn) CloseWrite() error {
	if err := p.socket.Write(context.Background(), websocket.MessageText, []byte(wire.TunnelEOF)); err != nil {
		return p.client.broken(err)
	}
	return nil
}

// Close ends the connection. What was written is still delivered.
func (p *PortConn) Close() error {
	p.close()
	_ = p.socket.Close(websocket.StatusNormalClosure, "") // the other side may have gone first
	return nil
}

// HalfCloser is a connection one of whose directions can end before the other, like a *net.TCPConn.
type HalfCloser interface {
	io.ReadWriter
	CloseWrite() error
}

// Join copies both ways until both directions have ended, one has failed, or ctx ends. It returns
// an error only if the connection to the sandbox was cut. The caller closes both.
func (p *PortConn) Join(ctx context.Context, local HalfCloser) error {
	results := make(chan error, 2)
	pass := func(to, from HalfCloser) {
		_, err := io.Copy(to, from)
		if err == nil {
			err = to.CloseWrite()
		}
		results <- err
	}
	go pass(p, local)
	go pass(local, p)
	for range 2 {
		select {
		case <-ctx.Done():
			return nil
		case err := <-results:
			if cut, ok := errors.AsType[*ConnectionError](err); ok {
				return cut
			} else if err != nil {
				return nil //nolint:nilerr // the local program hung up
			}
		}
	}
	return nil
}
