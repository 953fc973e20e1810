package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"paddock/egress/policy"
)

// halfClosedTimeout is how long one side may be silent after the other has finished.
const halfClosedTimeout = 10 * time.Minute

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

// An origin is a connection that the gateway made. A policy that denies its
// address closes it.
type origin struct {
	session  *Session
	flow     flow
	conn     net.Conn
	addr     netip.AddrPort
	greeting []byte // read while the guest was silent
	closed   atomic.Bool
}

func (s *Session) dial(ctx context.Context, st *state, host string, port uint16) (*origin, error) {
	if err := s.lookupRate.Wait(ctx); err != nil {
		return nil, err
	}
	conn, addr, err := s.gateway.config.Dialer.Dial(ctx, host, port, veto(st.policy))
	if err != nil {
		return nil, err
	}
	o := &origin{session: s, conn: countedConn{conn, &s.sent}, addr: addr}
	o.flow = flow{permitted: func(p *policy.Policy) bool { return p.Address(addr).Allow }, end: o.close}
	if err := s.track(&o.flow, st); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return o, nil
}

func (o *origin) close() {
	o.closed.Store(true)
	_ = o.conn.Close()
	o.session.untrack(&o.flow)
}

// relay carries a connection unopened.
func (g *guest) relay(st *state, r route) {
	s := g.session
	e := s.entry(st, r.kind, r.target, r.decision)
	defer func() { s.record(e) }()
	o, err := g.early, error(nil)
	if !g.reaches(r) {
		o, err = s.dial(s.ctx, st, r.host, r.target.Port)
	}
	if err != nil {
		fail(&e, err)
		reset(g.conn)
		return
	}
	defer o.close()
	f := &flow{
		permitted: func(p *policy.Policy) bool { return g.route(p).action == actRelay && p.Address(o.addr).Allow },
		end:       func() { reset(g.conn); o.close() },
	}
	if err := s.track(f, st); err != nil {
		fail(&e, err)
		f.end()
		return
	}
	defer s.untrack(f)
	if d := st.policy.Address(o.addr); d.ReportOnly {
		decide(&e, d)
	}
	defer s.announce(e).Stop()

	var halfClosed atomic.Bool
	carry := func(to, from net.Conn, first []byte) int64 {
		n, err := pump(to, from, first, &halfClosed)
		if err != nil {
			f.end()
			return n
		}
		halfClosed.Store(true)
		_ = to.SetReadDeadline(time.Now().Add(halfClosedTimeout))
		closeWrite(to)
		return n
	}
	sent := make(chan int64)
	go func() { sent <- carry(o.conn, g.conn, g.opening.Bytes) }()
	e.BytesReceived = carry(g.conn, o.conn, o.greeting)
	e.BytesSent = <-sent
}

// pump copies first, and then the rest of from.
func pump(to, from net.Conn, first []byte, halfClosed *atomic.Bool) (total int64, err error) {
	buffer := copyBuffers.Get().(*[copyBytes]byte)
	defer copyBuffers.Put(buffer)
	for chunk := first; ; {
		if len(chunk) > 0 {
			n, err := to.Write(chunk)
			if total += int64(n); err != nil {
				return total, err
			}
		}
		if errors.Is(err, io.EOF) {
			return total, nil
		} else if err != nil {
			return total, err
		}
		if halfClosed.Load() {
			_ = from.SetReadDeadline(time.Now().Add(halfClosedTimeout))
		}
		var n int
		n, err = from.Read(buffer[:])
		chunk = buffer[:n]
	}
}
