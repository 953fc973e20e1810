package gateway

import (
	"context"
	"crypto/tls"
	"sync/atomic"
	"time"

	"paddock/egress/gateway/opening"
	"paddock/egress/policy"
)

const (
	protocolHTTP1 = "http/1.1"
	protocolHTTP2 = "h2"
)

// An inspection is a connection whose requests the gateway reads.
type inspection struct {
	session *Session
	socket  *guestSocket
	// target is the server name, to which every request is then held. Without
	// TLS it is the guest's address, and each request names its own host.
	target    policy.Target
	secure    bool
	requested atomic.Bool
}

func (g *guest) inspect(st *state, r route) {
	s := g.session
	if g.early != nil {
		g.early.close()
	}
	in := &inspection{
		session: s, socket: &guestSocket{Conn: g.conn, unread: g.opening.Bytes},
		target: g.address(), secure: g.opening.Protocol == opening.TLS,
	}
	f := &flow{end: func() { reset(g.conn) }}
	if r.decision.Allow {
		f.permitted = func(p *policy.Policy) bool { return p.Connect(r.target).Allow }
	}
	if s.track(f, st) != nil {
		f.end()
		return
	}
	defer s.untrack(f)
	if !in.secure {
		in.serveHTTP1(in.socket)
		return
	}

	in.target = r.target
	e := s.entry(st, r.kind, r.target, r.decision)
	conn, failure := in.handshake()
	switch {
	case conn == nil:
		e.Reason += "; " + failure
	case conn.ConnectionState().NegotiatedProtocol == protocolHTTP2:
		in.serveHTTP2(conn)
	default:
		in.serveHTTP1(conn)
	}
	// Requests have entries of their own, and an unused connection is of no interest.
	if conn == nil || !r.decision.Allow && !in.requested.Load() {
		s.record(e)
	}
}

func (in *inspection) handshake() (conn *tls.Conn, failure string) {
	s := in.session
	cert, err := s.gateway.config.Issuer.certificate(in.target.Host(), time.Now())
	if err != nil {
		s.warn("the gateway cannot inspect TLS", err)
		return nil, "the gateway could not make a certificate"
	}
	conn = tls.Server(in.socket, &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return cert, nil },
		NextProtos:     []string{protocolHTTP2, protocolHTTP1}, MinVersion: tls.VersionTLS12,
		SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	})
	ctx, cancel := context.WithTimeout(s.ctx, handshakeTimeout)
	defer cancel()
	if conn.HandshakeContext(ctx) != nil {
		return nil, `the guest's TLS handshake failed; a client that pins certificates or does not speak HTTP needs "mode": "passthrough"`
	}
	return conn, ""
}
