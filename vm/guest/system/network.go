package system

import (
	"fmt"
	"net"

	"github.com/vishvananda/netlink"

	"paddock/vm/guestpb"
)

func bringUpNetwork() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := netlink.LinkSetUp(loopback); err != nil {
		return fmt.Errorf("lo: %w", err)
	}
	if err := bringUpHostLink(); err != nil {
		return fmt.Errorf("eth0: %w", err)
	}
	return nil
}

func bringUpHostLink() error {
	var link netlink.Link
	if err := awaitDevice(func() (err error) {
		link, err = netlink.LinkByName("eth0")
		return err
	}); err != nil {
		return err
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return err
	}
	address := &net.IPNet{IP: net.ParseIP(guestpb.GuestAddr), Mask: net.CIDRMask(guestpb.PrefixLen, 32)}
	if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: address}); err != nil {
		return fmt.Errorf("address: %w", err)
	}
	host := net.ParseIP(guestpb.HostAddr)
	hostMAC, err := net.ParseMAC(guestpb.HostMAC)
	if err != nil {
		return err
	}
	// A permanent neighbour spares the first packet after a restore an ARP exchange.
	neighbour := &netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: host, HardwareAddr: hostMAC}
	if err := netlink.NeighSet(neighbour); err != nil {
		return fmt.Errorf("neighbour: %w", err)
	}
	if err := netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: host}); err != nil {
		return fmt.Errorf("default route: %w", err)
	}
	return nil
}
