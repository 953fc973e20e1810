package gateway

import (
	"net/netip"
	"slices"
	"sync"
)

const (
	maxRememberedAddresses = 2048 // in each of two generations
	maxNamesPerAddress     = 16

	loopbackNet = 127
	standInNet  = 240 // reserved, and so nobody's real address
)

// ipv6StandIn is the answer for a name that has only IPv6 addresses. It serves
// for TLS and HTTP, in which the guest's address is ignored.
var ipv6StandIn = netip.AddrFrom4([4]byte{standInNet + 1, 0, 0, 1})

// forGuest returns the address to give a guest for a real one. Loopback, which
// an operator may have opened, would never leave the guest.
func forGuest(addr netip.Addr) netip.Addr {
	if !addr.Is4() {
		return ipv6StandIn
	}
	return moveNet(addr, loopbackNet, standInNet)
}

func fromGuest(dst netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(moveNet(dst.Addr().Unmap(), standInNet, loopbackNet), dst.Port())
}

func moveNet(addr netip.Addr, from, to byte) netip.Addr {
	if !addr.Is4() || addr.As4()[0] != from {
		return addr
	}
	b := addr.As4()
	b[0] = to
	return netip.AddrFrom4(b)
}

// names remembers what the gateway's own look-ups returned. Programs keep an
// address for longer than its TTL, so only newer ones push it out.
type names struct {
	mu           sync.Mutex
	newer, older map[netip.Addr][]string
}

func (n *names) add(name string, addrs []netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, addr := range addrs {
		list := []string{name}
		for _, other := range n.find(addr) {
			if other != name && len(list) < maxNamesPerAddress {
				list = append(list, other)
			}
		}
		if n.newer == nil || len(n.newer) >= maxRememberedAddresses {
			n.older, n.newer = n.newer, map[netip.Addr][]string{}
		}
		n.newer[addr] = slices.Clip(list)
	}
}

// of returns the names that resolved to an address, the latest first.
func (n *names) of(addr netip.Addr) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.find(addr)
}

func (n *names) find(addr netip.Addr) []string {
	if list, ok := n.newer[addr]; ok {
		return list
	}
	return n.older[addr]
}
