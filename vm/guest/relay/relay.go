// Package relay joins connections from the host to the guest's own ports. The
// host can reach only the guest's address, and most servers bind to loopback.
package relay

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"paddock/vm/guestpb"
)

const (
	// dialTimeout allows for a listener whose backlog is full.
	dialTimeout = 15 * time.Second
	acceptPause = 100 * time.Millisecond
	copyBytes   = 16 << 10
)

// Relay serves guestpb.RelayPort.
type Relay struct {
	// Addresses are tried in order. A listener on every address answers on the first.
	Addresses []netip.Addr
	// Track is told of each connection from the host, and of its end.
	Track func(net.Conn) (ended func())
}

// Serve relays until the listener is closed. The listener decides who may connect.
func (r Relay) Serve(listener net.Listener) {
	slots := make(chan struct{}, guestpb.MaxRelayed)
	for {
		host, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // the workload can use up the kernel's files
			time.Sleep(acceptPause)
			continue
		}
		go func() {
			defer host.Close()
			defer r.Track(host)()
			r.serve(host.(*net.TCPConn), slots)
		}()
	}
}

func (r Relay) serve(host *net.TCPConn, slots chan struct{}) {
	var request [len(guestpb.RelayHello) + 2]byte
	if _, err := io.ReadFull(host, request[:]); err != nil || string(request[:len(guestpb.RelayHello)]) != guestpb.RelayHello {
		return
	}
	answer := func(status guestpb.RelayStatus) {
		_, _ = host.Write(append([]byte(guestpb.RelayHello), byte(status))) // the next read fails too
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	default:
		answer(guestpb.RelayFull)
		return
	}
	local := r.dial(binary.BigEndian.Uint16(request[len(guestpb.RelayHello):]))
	if local == nil {
		answer(guestpb.RelayClosed)
		return
	}
	defer local.Close()
	answer(guestpb.RelayJoined)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		pass(local, host)
	}()
	pass(host, local)
	<-sent
}

func (r Relay) dial(port uint16) *net.TCPConn {
	if port == 0 || guestpb.OwnPort(port) {
		return nil
	}
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	for _, address := range r.Addresses {
		if conn, err := dialer.Dial("tcp", netip.AddrPortFrom(address, port).String()); err == nil {
			return conn.(*net.TCPConn)
		}
	}
	return nil
}

// pass copies one direction and passes on how it ended. It does not splice, whose
// pipes would take a large part of the agent's memory.
func pass(to, from *net.TCPConn) {
	buffer := make([]byte, copyBytes)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return // the other direction delivers what was said before, and then ends too
			}
		}
		switch {
		case err == nil:
			continue
		case errors.Is(err, io.EOF):
			_ = to.CloseWrite()
		default:
			to.Close()
		}
		return
	}
}
