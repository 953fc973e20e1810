package origins

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const (
	rangeBits  = 27
	rangeTries = 100
)

// Addresses are those of the namespace, all in one small private range.
type Addresses struct {
	Resolver  netip.Addr
	Web       netip.Addr
	Rotating  []netip.Addr // the answers for one name, in turn
	Bystander netip.Addr   // the operator has opened it, but no name leads there
	Forbidden netip.Addr   // the operator has not opened it

	host   netip.Addr // the veth's other end
	opened netip.Prefix
}

// chooseAddresses finds a range that no route of the host, in any table, leads to.
func chooseAddresses(t testing.TB) Addresses {
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	must(t, err)
	for try := range rangeTries {
		first := [][2]byte{{10, 213}, {172, 29}, {192, 168}}[try%3]
		third := byte(rand.N(256))
		at := func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{first[0], first[1], third, last}) }
		if !slices.ContainsFunc(routes, func(route netlink.Route) bool {
			to, err := netip.ParsePrefix(route.Dst.String())
			return err == nil && to.Bits() > 0 && to.Overlaps(netip.PrefixFrom(at(0), rangeBits))
		}) {
			return Addresses{
				host: at(1), Resolver: at(2), opened: netip.PrefixFrom(at(8), 29),
				Web: at(8), Bystander: at(9), Rotating: []netip.Addr{at(10), at(11), at(12), at(13)}, Forbidden: at(17),
			}
		}
	}
	t.Fatal("the host has routes to every private range that was tried")
	return Addresses{}
}

// inNewNamespace runs open in a namespace that has the addresses. Nothing but its
// sockets keeps it, so it goes with this process at the latest, and the veth with it.
func inNewNamespace(t testing.TB, a Addresses, open func()) {
	outside, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	must(t, err)
	t.Cleanup(outside.Close)
	runtime.LockOSThread()
	home, err := netns.Get()
	must(t, err)
	defer home.Close()
	inside, err := netns.New()
	must(t, err)
	defer inside.Close()
	defer func() {
		must(t, netns.Set(home))
		runtime.UnlockOSThread()
	}()

	name := fmt.Sprintf("origins%06x", rand.N(1<<24))
	near := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0", PeerNamespace: netlink.NsFd(inside)}
	near.Name = name
	must(t, outside.LinkAdd(near))
	t.Cleanup(func() { _ = outside.LinkDel(near) }) // it may have gone with the namespace
	far, err := netlink.LinkByName(near.PeerName)
	must(t, err)
	for _, addr := range append([]netip.Addr{a.Resolver, a.Web, a.Bystander, a.Forbidden}, a.Rotating...) {
		must(t, netlink.AddrAdd(far, inRange(addr)))
	}
	must(t, netlink.LinkSetUp(far), outside.AddrAdd(near, inRange(a.host)), outside.LinkSetUp(near))
	open()
}

func inRange(addr netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(rangeBits, 32)}}
}
