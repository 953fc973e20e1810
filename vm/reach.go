package vm

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"time"

	"paddock/vm/guestpb"
)

const entropyBytes = 64

var guestAddr = netip.MustParseAddr(guestpb.GuestAddr)

// Identity is what sets a machine apart from others of the same snapshot.
type Identity struct {
	// Hostname is left as it is if empty.
	Hostname string
	// Env replaces the environment that processes start with. Nil leaves it.
	Env map[string]string
	// Defaults replaces the user and folder of the calls that name none. Nil leaves them.
	Defaults *guestpb.Defaults
	// Restored drops the connections that the guest had in its snapshot. Set it on
	// the first call after a Restore, and not while connections are in use.
	Restored bool
}

// Prepare gives a running guest the time, fresh entropy and its identity. It
// belongs after every Boot, Restore and Resume, before any command.
func (m *Machine) Prepare(ctx context.Context, identity Identity) error {
	ctx, cancel := m.bound(ctx, callTimeout)
	defer cancel()
	request := &guestpb.PrepareRequest{
		Entropy:         make([]byte, entropyBytes),
		Hostname:        identity.Hostname,
		Defaults:        identity.Defaults,
		DropConnections: identity.Restored,
	}
	rand.Read(request.Entropy)
	if identity.Env != nil {
		request.Env = &guestpb.Environment{Vars: identity.Env}
	}
	if identity.Restored {
		m.agent.Close() // the guest is about to drop these too
	}
	sent := time.Now()
	request.UnixNanos = sent.UnixNano()
	_, err := m.agent.Prepare(ctx, request)
	if err == nil && time.Since(sent) > maxClockLag {
		_, err = m.agent.Prepare(ctx, &guestpb.PrepareRequest{UnixNanos: time.Now().UnixNano()})
	}
	if err != nil {
		return m.blame(fmt.Errorf("prepare machine %s: %w", m.spec.ID, err))
	}
	return nil
}

// maxClockLag is how stale the time may be when a guest gets it. A cold guest can
// be slower than that, and is then told again.
const maxClockLag = 500 * time.Millisecond

// Dial connects to a TCP port of the guest's address. A paused guest answers
// when it resumes. The connection has a CloseWrite method.
func (m *Machine) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	ctx, cancel := m.bound(ctx, callTimeout)
	defer cancel()
	conn, err := m.Netns().Dial(ctx, netip.AddrPortFrom(guestAddr, port))
	if err != nil {
		return nil, m.blame(err)
	}
	// A dead guest sends no reset, and a lingering socket would keep its namespace.
	stop := context.AfterFunc(m.life, func() {
		_ = conn.SetLinger(0)
		conn.Close()
	})
	return &guestConn{conn, stop}, nil
}

type guestConn struct {
	*net.TCPConn
	forget func() bool
}

func (c *guestConn) Close() error {
	c.forget()
	return c.TCPConn.Close()
}
