package fleet

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/vm/guest/relay"
	"paddock/vm/guestpb"
)

// listenOnLoopback returns the port of a listener that serve takes over.
func listenOnLoopback(t *testing.T, serve func(net.Listener)) uint16 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go serve(listener)
	return netip.MustParseAddrPort(listener.Addr().String()).Port()
}

// greeter says a text on each connection, and holds it until the other side has ended.
func greeter(text string) func(net.Listener) {
	return func(listener net.Listener) {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, text)
				_, _ = io.Copy(io.Discard, conn)
			}()
		}
	}
}

// portsOf is a guest whose only open ports are the keys of a map, each led to a port of this machine.
func portsOf(open map[uint16]uint16) *ports {
	return newPorts(func(ctx context.Context, port uint16) (net.Conn, error) {
		if open[port] == 0 {
			return nil, workerpb.PortClosed(port)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), open[port]).String())
	})
}

func TestTheRelayBoundsItsConnections(t *testing.T) {
	workload := listenOnLoopback(t, greeter(""))
	guest := portsOf(map[uint16]uint16{guestpb.RelayPort: listenOnLoopback(t, relay.Relay{
		Addresses: []netip.Addr{netip.MustParseAddr("127.0.0.1")}, Track: func(net.Conn) func() { return func() {} },
	}.Serve)})
	for range guestpb.MaxRelayed {
		conn, err := guest.dial(t.Context(), workload)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	}
	if _, err := guest.dial(t.Context(), workload); err == nil || fault.From(err).Code != CodeTooManyConnections {
		t.Errorf("one more gave %v", err)
	}
}

func TestAnAgentWithoutTheRelayIsDialledDirectly(t *testing.T) {
	guest := portsOf(map[uint16]uint16{3000: listenOnLoopback(t, greeter("hi"))})
	conn, err := guest.dial(t.Context(), 3000)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if got, err := io.ReadAll(io.LimitReader(conn, 2)); string(got) != "hi" {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := guest.dial(t.Context(), 3001); err == nil || !strings.Contains(err.Error(), "port is not open") || !strings.Contains(err.Error(), "too old") {
		t.Errorf("a closed port gave %v", err)
	}
}

func TestAnImpostorOnTheRelaysPortIsNoConnection(t *testing.T) {
	for _, answer := range []string{"HTTP/1.1 200 OK", guestpb.RelayHello + "\xff"} {
		guest := portsOf(map[uint16]uint16{guestpb.RelayPort: listenOnLoopback(t, greeter(answer))})
		if _, err := guest.dial(t.Context(), 3000); !fault.Is(err, fault.Guest) {
			t.Errorf("%q gave %v", answer, err)
		}
	}
}
