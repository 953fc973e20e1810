package gateway

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"paddock/egress/policy"
)

const (
	maxIdleOrigins         = 64 // for each version of HTTP
	originIdleTimeout      = 50 * time.Second
	maxResponseHeaderBytes = 256 << 10
)

type originKey struct {
	policy.Target
	secure bool
}

// A pool keeps one sandbox's connections to origins alive between requests.
type pool struct {
	session *Session

	mu     sync.Mutex
	idle   []*http1Origin // the latest last
	shared []*http2Origin
}

// A call is a request that has been allowed.
type call struct {
	state   *state
	key     originKey
	request *http.Request
	body    *upload
	http2   bool // the guest speaks it, so the origin is offered it
	// before is called when nothing remains but to send. Its error prevents that.
	before func(netip.AddrPort) error
}

// A response is an origin's answer, whose close must be called.
type response struct {
	*http.Response
	// from is nil for HTTP/2.
	from  *http1Origin
	close func()
}

type carrier interface {
	roundTrip(ctx context.Context, c call) (r response, unanswered bool, err error)
}

// send never follows a redirect. It tries again only if a kept connection turns
// out to be dead, and the request is safe to repeat.
func (p *pool) send(ctx context.Context, c call) (response, error) {
	if kept := p.take(c); kept != nil {
		r, unanswered, err := kept.roundTrip(ctx, c)
		method := c.request.Method
		repeatable := c.request.Body == nil && (method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions)
		if !unanswered || !repeatable || ctx.Err() != nil {
			return r, err
		}
	}
	fresh, err := p.connect(ctx, c)
	if err != nil {
		return response{}, err
	}
	r, _, err := fresh.roundTrip(ctx, c)
	return r, err
}

func (p *pool) take(c call) carrier {
	if c.http2 {
		if o := p.takeShared(c.key); o != nil {
			return o
		}
	}
	for o := p.takeIdle(c); o != nil; o = p.takeIdle(c) {
		if !o.closed.Load() && o.socket.quiet() {
			return o
		}
		o.close()
	}
	return nil
}

func (p *pool) takeShared(key originKey) *http2Origin {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, o := range p.shared {
		if o.key == key && !o.closed.Load() && o.client.Reserve() == nil {
			return o
		}
	}
	return nil
}

func (p *pool) takeIdle(c call) *http1Origin {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, o := range slices.Backward(p.idle) {
		if o.key == c.key && (!c.http2 || o.declinedHTTP2) {
			p.idle = slices.Delete(p.idle, i, i+1)
			return o
		}
	}
	return nil
}

func (p *pool) keep(o *http1Origin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == maxIdleOrigins {
		p.idle[0].close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	p.idle = append(p.idle, o)
	if o.expiry == nil {
		o.expiry = time.AfterFunc(originIdleTimeout, func() { p.expire(o) })
	} else {
		o.expiry.Reset(originIdleTimeout)
	}
}

func (p *pool) expire(o *http1Origin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.idle, o); i >= 0 {
		p.idle = slices.Delete(p.idle, i, i+1)
		o.close()
	}
}

func (p *pool) connect(ctx context.Context, c call) (carrier, error) {
	o, err := p.session.dial(ctx, c.state, c.key.Host(), c.key.Port)
	if err != nil {
		return nil, err
	}
	socket := &originSocket{Conn: o.conn, raw: rawConn(o.conn)}
	if !c.key.secure {
		return newHTTP1Origin(p, o, c, socket, socket), nil
	}
	config := p.session.gateway.config.Dialer.TLSConfig(c.key.Host())
	config.NextProtos, config.DynamicRecordSizingDisabled = []string{protocolHTTP1}, true
	if c.http2 {
		config.NextProtos = []string{protocolHTTP2, protocolHTTP1}
	}
	conn := tls.Client(socket, config)
	handshake, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := conn.HandshakeContext(handshake); err != nil {
		o.close()
		return nil, err
	}
	if conn.ConnectionState().NegotiatedProtocol == protocolHTTP2 {
		return p.share(ctx, o, c.key, conn)
	}
	return newHTTP1Origin(p, o, c, socket, conn), nil
}

// An http2Origin carries many requests at once.
type http2Origin struct {
	*origin
	key    originKey
	client *http.ClientConn
}

func (p *pool) share(ctx context.Context, o *origin, key originKey, conn *tls.Conn) (carrier, error) {
	transport := &http.Transport{
		DialTLSContext:    func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		ForceAttemptHTTP2: true, DisableCompression: true,
		IdleConnTimeout: originIdleTimeout, MaxResponseHeaderBytes: maxResponseHeaderBytes,
		HTTP2: &http.HTTP2Config{
			MaxReadFrameSize: maxFrameBytes, MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: originH2Window,
		},
	}
	client, err := transport.NewClientConn(ctx, "https", o.addr.String())
	if err == nil {
		err = client.Reserve()
	}
	if err != nil {
		o.close()
		return nil, err
	}
	shared := &http2Origin{origin: o, key: key, client: client}
	p.mu.Lock()
	excess := len(p.shared) + 1 - maxIdleOrigins
	p.shared = append(slices.DeleteFunc(p.shared, func(old *http2Origin) bool {
		if excess <= 0 || old.client.InFlight() > 0 {
			return false
		}
		excess--
		old.close()
		return true
	}), shared)
	p.mu.Unlock()
	client.SetStateHook(func(client *http.ClientConn) {
		if client.Err() != nil {
			go p.forget(shared) // the hook may run within a call made under the pool's lock
		}
	})
	return shared, nil
}

func (p *pool) forget(o *http2Origin) {
	o.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shared = slices.DeleteFunc(p.shared, func(other *http2Origin) bool { return other == o })
}

func (o *http2Origin) roundTrip(ctx context.Context, c call) (response, bool, error) {
	if err := c.before(o.addr); err != nil {
		o.client.Release()
		return response{}, false, err
	}
	r, err := o.client.RoundTrip(c.request.WithContext(ctx)) //nolint:bodyclose // the response's close does
	if err != nil {
		return response{}, true, err
	}
	return response{Response: r, close: func() { _ = r.Body.Close() }}, false, nil
}
