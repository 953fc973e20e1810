package network_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"paddock/vm/guestpb"
	"paddock/vm/network"
	"paddock/vm/vmtest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t testing.TB) network.Namespace {
	vmtest.Need(t)
	n := network.At(filepath.Join(t.TempDir(), "netns"))
	t.Cleanup(func() { must(t, n.Remove()) })
	must(t, n.Create(12345))
	return n
}

func TestNamespaceHoldsOnlyTheLink(t *testing.T) {
	n := create(t)
	var addresses []net.Addr
	must(t, n.Do(func() (err error) {
		addresses, err = net.InterfaceAddrs()
		return err
	}))
	if got, want := fmt.Sprint(addresses), "[127.0.0.1/8 "+guestpb.HostAddr+"/30]"; got != want {
		t.Errorf("the addresses are %s, want %s", got, want)
	}
	if err := n.Create(12345); !errors.Is(err, os.ErrExist) {
		t.Errorf("a second Create gave %v", err)
	}
	must(t, n.Remove())
	if err := n.Do(func() error { return nil }); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("Do after Remove gave %v", err)
	}
}

func TestNoThreadStaysInside(t *testing.T) {
	home, err := os.Readlink("/proc/thread-self/ns/net")
	must(t, err)
	n := create(t)
	var listener *net.TCPListener
	must(t, n.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		return err
	}))
	defer listener.Close()
	var dials sync.WaitGroup
	for range 50 {
		dials.Go(func() {
			if conn, err := n.Dial(t.Context(), listener.Addr().(*net.TCPAddr).AddrPort()); err != nil {
				t.Error(err)
			} else {
				conn.Close()
			}
			if _, err := n.Dial(t.Context(), netip.MustParseAddrPort("127.0.0.1:1")); !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("a closed port gave %v", err)
			}
		})
	}
	dials.Wait()
	threads, _ := filepath.Glob("/proc/self/task/*/ns/net")
	for _, thread := range threads {
		if in, err := os.Readlink(thread); err == nil && in != home {
			t.Errorf("%s is %s, not %s", thread, in, home)
		}
	}
}

// The test plays the guest, on the tap. The tap keeps packets in order, so by the
// time that the last is refused, the first would have been too.
func TestForgedSourceGetsNoAnswer(t *testing.T) {
	n := create(t)
	const forged = "192.0.2.7"
	tap, err := n.OpenTap()
	must(t, err)
	defer tap.Close()
	defer time.AfterFunc(vmtest.Patience, func() { panic("no refusal came") }).Stop()
	// With a route to it, only the rules keep the forged address from an answer.
	must(t, n.Do(func() error {
		return netlink.RouteAdd(&netlink.Route{Dst: netlink.NewIPNet(net.ParseIP(forged)), Gw: net.ParseIP(guestpb.GuestAddr)})
	}))
	done := make(chan struct{})
	var sender sync.WaitGroup
	defer sender.Wait()
	defer close(done)
	sender.Go(func() {
		for { // answers are lost until the kernel has seen the tap's carrier
			_, _ = tap.Write(datagram(forged))
			_, _ = tap.Write(datagram(guestpb.GuestAddr))
			select {
			case <-done:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	})
	frame := make([]byte, 2000)
	for range 4 {
		_, err = tap.Read(frame)
		must(t, err)
		ip := frame[virtioHeader+ethernetHeader:]
		const icmp, unreachable = 1, 3
		if to := net.IP(ip[16:20]).String(); to != guestpb.GuestAddr || ip[9] != icmp || ip[20] != unreachable {
			t.Fatalf("%s was sent protocol %d, type %d", to, ip[9], ip[20])
		}
	}
}

const virtioHeader, ethernetHeader = 10, 14

// datagram is an empty UDP datagram to the host, as the tap takes it.
func datagram(from string) []byte {
	hostMAC, _ := net.ParseMAC(guestpb.HostMAC)
	guestMAC, _ := net.ParseMAC(guestpb.GuestMAC)
	ip := slices.Concat[[]byte]([]byte{0x45, 0, 0, 28, 0, 0, 0, 0, 64, syscall.IPPROTO_UDP, 0, 0}, net.ParseIP(from).To4(), net.ParseIP(guestpb.HostAddr).To4())
	sum := 0
	for word := range slices.Chunk(ip, 2) {
		sum += int(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(ip[10:], ^uint16(sum%0xffff))
	return slices.Concat[[]byte](make([]byte, virtioHeader), hostMAC, guestMAC, []byte{8, 0}, ip, []byte{4, 0, 4, 0, 0, 8, 0, 0})
}

func BenchmarkCreateAndRemove(b *testing.B) {
	n := create(b)
	for b.Loop() {
		must(b, n.Remove())
		must(b, n.Create(12345))
	}
}
