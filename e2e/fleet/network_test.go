package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"paddock/e2e/stack"
	"paddock/vm/network"
)

// The offsets of the addresses in an IPv4 header.
const sourceOffset, destinationOffset = 12, 16

// lan is a bridge in a namespace of its own, which nothing joins to this machine's
// network. The test's process relays between the two.
type lan struct {
	*host  // has the bridge, and the sockets of the test
	bridge *netlink.Bridge
	hosts  byte
}

// host is a namespace that lasts until the test ends.
type host struct {
	network.Namespace
	handle netns.NsHandle
	links  *netlink.Handle
	addr   netip.Addr
}

func newHost(t *testing.T, number byte) *host {
	h := &host{addr: netip.AddrFrom4([4]byte{10, 0, 0, number})}
	must(t, network.At("/proc/thread-self/ns/net").Do(func() (err error) {
		if h.handle, err = netns.New(); err == nil {
			h.links, err = netlink.NewHandle()
		}
		return err
	}))
	t.Cleanup(func() {
		h.links.Close()
		h.handle.Close()
	})
	h.Namespace = network.At(fmt.Sprintf("/proc/self/fd/%d", h.handle))
	return h
}

func (h *host) bringUp(t *testing.T, name string) {
	link := stack.Must(h.links.LinkByName(name))(t)
	address := &netlink.Addr{IPNet: &net.IPNet{IP: h.addr.AsSlice(), Mask: net.CIDRMask(24, 32)}}
	must(t, h.links.AddrAdd(link, address), h.links.LinkSetUp(link), h.links.LinkSetUp(stack.Must(h.links.LinkByName("lo"))(t)))
}

func (h *host) port(port uint16) netip.AddrPort { return netip.AddrPortFrom(h.addr, port) }

func newLAN(t *testing.T) *lan {
	l := &lan{host: newHost(t, 1), bridge: &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}, hosts: 1}
	// Without an address of its own, a bridge changes it as ports are added.
	l.bridge.Name, l.bridge.HardwareAddr = "bridge", net.HardwareAddr{2, 0, 0, 0, 0, 1}
	must(t, l.links.LinkAdd(l.bridge))
	l.bringUp(t, l.bridge.Name)
	return l
}

func (l *lan) addHost(t *testing.T) *host {
	l.hosts++
	h := newHost(t, l.hosts)
	cable := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0", PeerNamespace: netlink.NsFd(h.handle)}
	cable.Name = fmt.Sprint("port", l.hosts)
	must(t, l.links.LinkAdd(cable), l.links.LinkSetMaster(cable, l.bridge), l.links.LinkSetUp(cable))
	h.bringUp(t, cable.PeerName)
	return h
}

func (l *lan) listen(t *testing.T) (listener net.Listener) {
	must(t, l.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(l.port(0)))
		return err
	}))
	t.Cleanup(func() { listener.Close() })
	return listener
}

// offer returns the address at which hosts reach a service of this machine's loopback.
func (l *lan) offer(t *testing.T, service string) string {
	listener := l.listen(t)
	go relay(listener, func() (net.Conn, error) { return net.Dial("tcp", service) })
	return listener.Addr().String()
}

// expose returns the loopback address at which the test reaches a port of a host.
func (l *lan) expose(t *testing.T, port netip.AddrPort) string {
	listener := stack.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	go relay(listener, func() (net.Conn, error) { return l.Dial(context.Background(), port) })
	return listener.Addr().String()
}

func relay(listener net.Listener, dial func() (net.Conn, error)) {
	serve(listener, func(near net.Conn) {
		far, err := dial()
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(far, near)
			far.Close()
		}()
		_, _ = io.Copy(near, far)
	})
}

func serve(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			handle(conn)
		}()
	}
}

// block has nftables drop every packet between the host and others, with no word to either side.
func (h *host) block(t *testing.T, others ...*host) {
	rules := stack.Must(nftables.New(nftables.WithNetNSFd(int(h.handle))))(t)
	table := rules.AddTable(&nftables.Table{Name: "partition", Family: nftables.TableFamilyIPv4})
	for offset, hook := range map[uint32]*nftables.ChainHook{sourceOffset: nftables.ChainHookInput, destinationOffset: nftables.ChainHookOutput} {
		chain := rules.AddChain(&nftables.Chain{
			Name: fmt.Sprint("hook", *hook), Table: table, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityFilter,
		})
		for _, other := range others {
			rules.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
				&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: net.IPv4len},
				&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: other.addr.AsSlice()},
				&expr.Verdict{Kind: expr.VerdictDrop},
			}})
		}
	}
	must(t, rules.Flush())
}

func (h *host) unblock(t *testing.T) {
	rules := stack.Must(nftables.New(nftables.WithNetNSFd(int(h.handle))))(t)
	rules.DelTable(&nftables.Table{Name: "partition", Family: nftables.TableFamilyIPv4})
	must(t, rules.Flush())
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}
