package client

import (
	"context"
	"net/http"

	"github.com/coder/websocket"
)

// dial makes one attempt at a WebSocket. ctx bounds only the handshake.
func (c *Client) dial(ctx context.Context, r request) (*websocket.Conn, error) {
	prepared, err := c.prepare(r)
	if err != nil {
		return nil, err
	}
	wait := c.newReply(ctx, MaxWait)
	defer wait.cancel(nil)
	defer wait.timer.Stop()
	options := &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: prepared.Header}
	socket, response, err := websocket.Dial(wait.ctx, prepared.URL.String(), options) //nolint:bodyclose // Dial does
	if response != nil {
		c.reached.Store(true)
	}
	switch {
	case err == nil:
		socket.SetReadLimit(MaxEventBytes)
		return socket, nil
	case response != nil && response.StatusCode != http.StatusSwitchingProtocols:
		return nil, readProblem(response)
	default:
		return nil, wait.explain(err)
	}
}

// broken describes the failure of an open socket.
func (c *Client) broken(err error) error { return &ConnectionError{URL: c.url, Err: err} }
