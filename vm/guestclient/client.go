// Package guestclient is the host's client for the agent in a sandbox. The
// guest is hostile, so every reply is bounded in size and every error is
// reduced to a code, a cause and a short message.
//
// Only the wait for a reply's headers is bounded here, because a stream may
// outlast a pause of its VM. Bound the rest with the call's context.
package guestclient

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"paddock/vm/guestpb"
)

const (
	maxHeaderBytes    = 16 << 10
	maxErrorBodyBytes = 32 << 10
	headerTimeout     = 2 * time.Minute // Sync and Remove can be slow
	maxIdleConns      = 4
	idleConnTimeout   = 5 * time.Minute
)

var baseURL = "http://" + net.JoinHostPort(guestpb.GuestAddr, strconv.Itoa(guestpb.AgentPort))

// Client calls one agent. It is safe for concurrent use. Every error is a
// *connect.Error; guestpb.CauseOf reads its cause.
type Client struct {
	guestpb.GuestClient
	transport boundedTransport
}

// New returns a client that reaches the agent through dial, and nothing else.
// It dials when it first needs to, and keeps connections for later calls.
func New(dial func(ctx context.Context) (net.Conn, error)) *Client {
	transport := boundedTransport{&http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
		ResponseHeaderTimeout:  headerTimeout,
		MaxIdleConnsPerHost:    maxIdleConns,
		IdleConnTimeout:        idleConnTimeout,
	}}
	return &Client{
		transport: transport,
		GuestClient: guestpb.NewGuestClient(transport, baseURL,
			connect.WithReadMaxBytes(guestpb.MaxMessageBytes),
			connect.WithSendMaxBytes(guestpb.MaxMessageBytes),
			connect.WithAcceptCompression("gzip", nil, nil),
			connect.WithInterceptors(errorFilter{}),
		),
	}
}

// Close closes the idle connections. Open calls end with their contexts. A
// later call dials again.
func (c *Client) Close() { c.transport.http.CloseIdleConnections() }

// boundedTransport follows no redirect, and cuts off replies that are read whole.
type boundedTransport struct{ http *http.Transport }

func (t boundedTransport) Do(req *http.Request) (*http.Response, error) {
	resp, err := t.http.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	switch {
	case resp.StatusCode != http.StatusOK:
		resp.Body = limit(resp.Body, maxErrorBodyBytes)
	case !streams(req):
		resp.Body = limit(resp.Body, guestpb.MaxMessageBytes)
	}
	return resp, nil
}

func streams(req *http.Request) bool {
	return req.Method == http.MethodGet || req.Header.Get("Content-Type") == "application/connect+proto"
}

// limit returns a body that fails, rather than ends, after n bytes.
func limit(body io.ReadCloser, n int64) io.ReadCloser { return http.MaxBytesReader(nil, body, n) }
