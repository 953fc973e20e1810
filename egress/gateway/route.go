package gateway

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"paddock/egress/gateway/opening"
	"paddock/egress/policy"
	"paddock/egress/spool"
)

const (
	httpPort  = 80
	httpsPort = 443

	// silenceGrace is how long a guest may be silent before the gateway supposes
	// that the server speaks first.
	silenceGrace = 250 * time.Millisecond
	// textGrace is how long text may take to show itself to be HTTP, where any
	// protocol is allowed.
	textGrace = time.Second
	// refusalGrace is how long a guest may be silent, off the web's ports, on a
	// connection that only TLS or HTTP could get through.
	refusalGrace = 5 * time.Second
	// maxRefreshedNames bounds the look-ups made for an address that the session has not given out.
	maxRefreshedNames = 8
)

// tlsAccessDenied is a fatal alert.
var tlsAccessDenied = []byte{21, 3, 3, 0, 2, 2, 49}

// A guest is one connection from the sandbox.
type guest struct {
	session *Session
	conn    net.Conn
	dst     netip.AddrPort
	names   []string // those that the gateway resolved to dst
	opening opening.Opening
	early   *origin // dialled before the guest spoke, and not yet used
}

type action int

const (
	actRefuse action = iota
	actRelay
	actInspect // also to explain a refusal over HTTP
)

// A route is what a policy makes of a connection.
type route struct {
	action   action
	kind     spool.Kind
	target   policy.Target
	host     string // to dial, when relaying
	decision policy.Decision
}

func (g *guest) address() policy.Target { return policy.Target{Addr: g.dst.Addr(), Port: g.dst.Port()} }

func (g *guest) serve() {
	s := g.session
	if g.dst.Port() == dnsPort {
		s.serveDNSStream(g.conn)
		return
	}
	defer func() {
		if g.early != nil {
			g.early.close()
		}
	}()
	g.findNames(s.state.Load())
	if !g.readOpening(s.state.Load()) {
		return
	}
	st := s.state.Load()
	r := g.route(st.policy)
	if r.action == actRefuse {
		s.record(s.entry(st, r.kind, r.target, r.decision))
		if g.opening.Protocol == opening.TLS {
			_, _ = g.conn.Write(tlsAccessDenied)
		} else {
			reset(g.conn)
		}
		return
	}
	if r.action == actRelay {
		g.relay(st, r)
	} else {
		g.inspect(st, r)
	}
}

// findNames also serves a guest that kept an address across a wake, a fork or a
// restart of the worker, by resolving the names that could lead to it.
func (g *guest) findNames(st *state) {
	s := g.session
	g.names = s.names.of(g.dst.Addr())
	hosts := st.policy.StreamHosts(g.dst.Port())
	for _, name := range hosts[:min(len(hosts), maxRefreshedNames)] {
		if len(g.names) == 0 && st.policy.Lookup(name).Allow && s.lookupRate.Allow() {
			_, _ = s.resolve(st, name)
			g.names = s.names.of(g.dst.Addr())
		}
	}
}

// readOpening waits for the first bytes of either side, and reports whether to go on.
func (g *guest) readOpening(st *state) bool {
	r := g.routeByAddress(st.policy)
	if r.decision.Rule == policy.RulePlatform {
		return true
	}
	first, rest := handshakeTimeout, handshakeTimeout
	switch web := g.dst.Port() == httpPort || g.dst.Port() == httpsPort; {
	case r.decision.Explicit() && !web:
		first, rest = 0, textGrace
	case !r.decision.Explicit() && web:
	case r.decision.Allow:
		first, rest = silenceGrace, textGrace
	default:
		first = refusalGrace
	}
	start := make([]byte, 1)
	g.allow(first)
	n, err := g.conn.Read(start)
	if isTimeout(err) && r.decision.Allow {
		if g.early, err = g.session.dial(g.session.ctx, st, r.host, r.target.Port); err != nil {
			e := g.session.entry(st, r.kind, r.target, r.decision)
			fail(&e, err)
			g.session.record(e)
			reset(g.conn)
			return false
		}
		n = g.awaitEither(start)
	}
	if n > 0 {
		g.allow(rest)
		g.opening = opening.Read(io.MultiReader(bytes.NewReader(start), g.conn), func() { g.allow(handshakeTimeout) })
	}
	_ = g.conn.SetReadDeadline(time.Time{})
	return true
}

func (g *guest) allow(wait time.Duration) { _ = g.conn.SetReadDeadline(time.Now().Add(wait)) }

// awaitEither returns once the guest or the early origin has spoken or closed.
func (g *guest) awaitEither(start []byte) int {
	g.allow(guestIdleTimeout)
	done := make(chan struct{})
	go func() {
		defer close(done)
		greeting := make([]byte, 1)
		n, _ := g.early.conn.Read(greeting)
		g.early.greeting = greeting[:n]
		g.allow(0)
	}()
	n, _ := g.conn.Read(start)
	_ = g.early.conn.SetReadDeadline(time.Now())
	<-done
	_ = g.early.conn.SetReadDeadline(time.Time{})
	return n
}

// routeByAddress judges the connection as one in which no name can be seen.
func (g *guest) routeByAddress(p *policy.Policy) route {
	r := route{kind: spool.TCP, target: g.address(), host: g.dst.Addr().String(), decision: p.Stream(g.address())}
	for i, name := range g.names {
		t := policy.Target{Name: name, Port: g.dst.Port()}
		d := p.Stream(t)
		if !r.decision.Explicit() && (i == 0 || d.Explicit() || d.Allow && !r.decision.Allow) {
			r.target, r.decision = t, d
		}
	}
	if d := p.Address(g.dst); !d.Allow || d.ReportOnly && r.decision.Allow {
		r.decision = d
	}
	if r.decision.Allow {
		r.action = actRelay
	}
	return r
}

// route judges the connection. Where it names a host, that name decides and is
// dialled, and the guest's choice of address counts only under a "cidr" rule.
func (g *guest) route(p *policy.Policy) route {
	byAddress, o := g.routeByAddress(p), g.opening
	if o.Protocol == opening.Other {
		return byAddress
	}
	r := route{action: actInspect, kind: spool.HTTP, target: g.address()}
	if o.Protocol == opening.TLS {
		r.kind, byAddress.kind = spool.TLS, spool.TLS
	}
	named, err := g.namedTarget()
	switch {
	case err != nil && o.Protocol == opening.TLS:
		return route{kind: r.kind, target: r.target, decision: policy.Refusal(err.Error())}
	case named.Name != "":
		r.target = named
	case byAddress.decision.Explicit():
		byAddress.kind = spool.TCP
		return byAddress
	}
	r.host, r.decision = r.target.Host(), p.Connect(r.target)
	d := r.decision
	inspects := d.Allow && d.Mode == policy.ModeInspect
	switch {
	case d.Rule == policy.RuleDefault && (!inspects || d.ReportOnly) && byAddress.decision.Explicit() && byAddress.target.Name == "":
		byAddress.kind = spool.TCP
		return byAddress
	case o.Protocol == opening.TLS && named.Name == "" && !inspects:
		if !byAddress.decision.Allow {
			byAddress.decision.Reason = "the TLS ClientHello has no server name, and " + byAddress.decision.Reason
		}
		return byAddress
	case d.Allow && d.Mode == policy.ModeTCP:
		r.action, r.kind = actRelay, spool.TCP
	case d.Allow && !inspects && o.Protocol == opening.TLS:
		r.action = actRelay
	}
	return r
}

// namedTarget returns the host in the opening, with no Name if that is absent or an address.
func (g *guest) namedTarget() (policy.Target, error) {
	o := g.opening
	if o.Err != nil || o.Host == "" {
		return policy.Target{}, o.Err
	}
	t, err := policy.ParseAuthority(o.Host, g.dst.Port())
	if err == nil && o.Protocol == opening.TLS && o.Host != g.dst.Addr().String() {
		_, err = policy.ParseHost(o.Host)
	}
	if err != nil {
		return policy.Target{}, err
	}
	t.Port = g.dst.Port()
	return t, nil
}

// reaches reports whether the early connection goes where a route does.
func (g *guest) reaches(r route) bool {
	return g.early != nil && (r.host == g.dst.Addr().String() || slices.Contains(g.names, r.host))
}
