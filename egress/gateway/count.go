package gateway

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"
)

// SentBytes is all that the session has written to origins so far, with TLS's overhead.
func (s *Session) SentBytes() int64 { return s.sent.Load() }

// A countedConn adds what is written to it to a sum.
type countedConn struct {
	net.Conn
	sum *atomic.Int64
}

func (c countedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.sum.Add(int64(n))
	return n, err
}

func (c countedConn) CloseWrite() error {
	closeWrite(c.Conn)
	return nil
}

func (c countedConn) SyscallConn() (syscall.RawConn, error) {
	if raw := rawConn(c.Conn); raw != nil {
		return raw, nil
	}
	return nil, errors.ErrUnsupported
}
