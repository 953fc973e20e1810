package gateway

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// originalDestination asks connection tracking where a redirected connection was going.
func originalDestination(conn net.Conn) (netip.AddrPort, error) {
	raw := rawConn(conn)
	if raw == nil {
		return netip.AddrPort{}, fmt.Errorf("a %T has no socket", conn)
	}
	// The answer is a sockaddr_in, for which this is the getter of the right size.
	var answer *unix.IPv6Mreq
	var err error
	controlErr := raw.Control(func(fd uintptr) { answer, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST) })
	if err := cmp.Or(controlErr, err); err != nil {
		return netip.AddrPort{}, fmt.Errorf("read SO_ORIGINAL_DST: %w", err)
	}
	b := answer.Multiaddr
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[4:8])), binary.BigEndian.Uint16(b[2:4])), nil
}

// rawConn returns a connection's socket, or nil if it has none.
func rawConn(conn net.Conn) syscall.RawConn {
	if c, ok := conn.(syscall.Conn); ok {
		if raw, err := c.SyscallConn(); err == nil {
			return raw
		}
	}
	return nil
}

// reset closes a connection so that its peer sees an error, and not a clean end.
func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

func closeWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		_ = conn.Close()
	}
}

const (
	copyBytes  = 64 << 10
	batchBytes = 256 << 10
)

var (
	copyBuffers  = sync.Pool{New: func() any { return new([copyBytes]byte) }}
	batchBuffers = sync.Pool{New: func() any { return new([batchBytes]byte) }}
)

// A guestSocket replays the bytes that were read to choose a route. While it is
// batching it gathers writes, so that many TLS records cost one system call.
type guestSocket struct {
	net.Conn
	unread []byte

	mu       sync.Mutex
	batching bool
	batch    *[batchBytes]byte // nil while empty, so that an idle connection holds none
	size     int
}

func (c *guestSocket) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		c.unread = nil
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *guestSocket) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.batching || c.size+len(p) > batchBytes {
		if err := c.send(); err != nil {
			return 0, err
		}
	}
	if !c.batching || len(p) > batchBytes {
		return c.Conn.Write(p)
	}
	if c.batch == nil {
		c.batch = batchBuffers.Get().(*[batchBytes]byte)
	}
	c.size += copy(c.batch[c.size:], p)
	return len(p), nil
}

// flush sends what has been gathered, and says whether to go on gathering.
func (c *guestSocket) flush(batching bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.batching = batching
	return c.send()
}

func (c *guestSocket) send() error {
	if c.batch == nil {
		return nil
	}
	_, err := c.Conn.Write(c.batch[:c.size])
	batchBuffers.Put(c.batch)
	c.batch, c.size = nil, 0
	return err
}

// An originSocket tells its reader when a read is about to wait, which is the
// moment to pass on what has been read so far.
type originSocket struct {
	net.Conn
	raw syscall.RawConn // may be nil
	// beforeWait, if set, is called once and then cleared.
	beforeWait func() error
}

func (c *originSocket) Read(p []byte) (int, error) {
	if c.beforeWait != nil {
		switch n, err := c.poll(p); {
		case n > 0:
			return n, nil
		case err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR):
			return 0, err
		}
		call := c.beforeWait
		c.beforeWait = nil
		if err := call(); err != nil {
			return 0, err
		}
	}
	return c.Conn.Read(p)
}

// poll reads without waiting.
func (c *originSocket) poll(p []byte) (n int, err error) {
	if c.raw == nil {
		return 0, unix.EAGAIN
	}
	controlErr := c.raw.Control(func(fd uintptr) { n, err = unix.Read(int(fd), p) })
	return n, cmp.Or(controlErr, err)
}

// quiet reports whether the peer has neither sent anything nor closed. If it
// has, the connection is of no further use.
func (c *originSocket) quiet() bool {
	_, err := c.poll(make([]byte, 1))
	return errors.Is(err, unix.EAGAIN)
}
