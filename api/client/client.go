// Package client is the Go client of Paddock's native API.
//
//	c, err := client.New("http://127.0.0.1:7480", apiKey)
//	op, err := c.Create(ctx, wire.CreateSandbox{})
//	result, err := c.Exec(ctx, *op.SandboxID, wire.Exec{Command: "echo hi"})
//
// # Errors
//
// A refusal by the server and a failed operation are both a *[wire.Problem]. No
// answer is a *[ConnectionError]. An iterator yields at most one error, last.
//
// # Retries
//
// Every POST carries an Idempotency-Key, so a repeat has no second effect. A
// request is repeated for up to [RetryWindow] after a connection error or a
// retryable problem. These are not repeated: an upload; a 429, since a
// quota does not pass by itself; a failed operation; and a
// failure to connect to a server that the client has never reached, which
// usually means a wrong URL. A delete whose first reply was lost may find its
// object gone, and say so.
package client

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

// The client's limits. A context can end any wait sooner.
const (
	// RetryWindow is how long after its first failure a request is still repeated.
	RetryWindow = 30 * time.Second
	// DialTimeout bounds a connection's set-up, and again its TLS handshake.
	DialTimeout = 10 * time.Second
	// MaxWait is the longest wait for an answer, or for the next bytes of one. It
	// allows for a call that queues behind a suspend. Exec adds the command's timeout.
	MaxWait = 15 * time.Minute
	// MaxSilence is how long an event stream may lack even a keep-alive.
	MaxSilence = time.Minute
	// MaxReplyBytes bounds a JSON reply.
	MaxReplyBytes = 128 << 20
	// MaxEventBytes bounds one event of a stream.
	MaxEventBytes = 8 << 20

	maxIdleConnections = 128
	idleTimeout        = time.Minute
)

// Client calls one Paddock server with one credential. It is safe for
// concurrent use, and keeps connections open, so make one and share it.
type Client struct {
	url           string // no final slash
	authorization string
	http          *http.Client
	retryWindow   time.Duration // 0 is no retries
	maxSilence    time.Duration
	reached       atomic.Bool // the server has accepted a connection at some time
}

// Option changes how a Client works.
type Option func(*Client)

// WithHTTPClient sends requests through h, for its own TLS settings or proxy.
// A Timeout on h cuts streams too.
func WithHTTPClient(h *http.Client) Option {
	return func(c *Client) { c.http = h }
}

// WithoutRetries makes each request once, with no Idempotency-Key, and resumes no stream.
func WithoutRetries() Option {
	return func(c *Client) { c.retryWindow = 0 }
}

// New returns a client of the server at serverURL. It makes no request. For the
// calls on one process, apiKey may be that process's token.
func New(serverURL, apiKey string, options ...Option) (*Client, error) {
	u, err := url.Parse(serverURL)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" ||
		u.User != nil || strings.ContainsAny(serverURL, "?#") {
		return nil, errors.New("the server's URL must have the form http[s]://HOST[:PORT][/PATH]")
	}
	if apiKey == "" || strings.ContainsFunc(apiKey, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the API key is empty, or has a space or a character that is not printable ASCII")
	}
	c := &Client{
		url:           strings.TrimRight(u.String(), "/"),
		authorization: "Bearer " + apiKey,
		http:          newHTTPClient(),
		retryWindow:   RetryWindow,
		maxSilence:    MaxSilence,
	}
	for _, option := range options {
		option(c)
	}
	return c, nil
}

func newHTTPClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: DialTimeout}).DialContext,
			TLSHandshakeTimeout: DialTimeout,
			ForceAttemptHTTP2:   true,
			MaxIdleConnsPerHost: maxIdleConnections,
			IdleConnTimeout:     idleTimeout,
			DisableCompression:  true,
		},
		// Following a redirect would turn a POST into a GET that seems to succeed.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Close closes the connections that are idle. The client stays usable.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// String names the server, and keeps the key out of logs.
func (c *Client) String() string { return fmt.Sprintf("Paddock client of %s", c.url) }
