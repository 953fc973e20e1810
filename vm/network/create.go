package network

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

var (
	hostIP  = net.ParseIP(guestpb.HostAddr).To4()
	guestIP = net.ParseIP(guestpb.GuestAddr).To4()
)

// sysctls are set before the tap is made, so that it inherits the defaults.
var sysctls = []struct{ name, value string }{
	{"ipv6/conf/all/disable_ipv6", "1"},
	{"ipv6/conf/default/disable_ipv6", "1"},
	{"ipv4/ip_forward", "0"},
	// ARP passes no filter of ours. Without this, forged requests could fill the
	// neighbour table that all namespaces share.
	{"ipv4/conf/all/rp_filter", "1"},
	// Every refusal is sent, so that no attempt is left to time out.
	{"ipv4/icmp_ratemask", "0"},
	// A reply that conntrack thinks is out of its window must not reset the connection.
	{"netfilter/nf_conntrack_tcp_be_liberal", "1"},
}

// Create makes the namespace, with its rules and a tap that uid may open. The
// path must not exist. After a failure, Remove clears what was made.
func (n Namespace) Create(uid int) error {
	pin, err := os.OpenFile(n.path, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	pin.Close()
	err = visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func(func()) error {
		if err := unix.Mount(threadNamespace, n.path, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("pin it: %w", err)
		}
		if err := isolate(); err != nil {
			return err
		}
		for _, s := range sysctls {
			// A kernel may lack IPv6.
			if err := os.WriteFile("/proc/sys/net/"+s.name, []byte(s.value), 0); err != nil && !errors.Is(err, os.ErrNotExist) {
				return err
			}
		}
		if err := makeTap(uid); err != nil {
			return fmt.Errorf("make the tap: %w", err)
		}
		return configureLinks()
	})
	if err != nil {
		return fmt.Errorf("make a network namespace: %w", err)
	}
	return nil
}

// OpenTap returns the tap, with virtio headers, for a VMM that takes it as a
// descriptor. It can be open only once at a time.
func (n Namespace) OpenTap() (tap *os.File, err error) {
	err = n.Do(func() error {
		fd, err := openTap()
		if err == nil {
			tap = os.NewFile(uintptr(fd), TapName)
		}
		return err
	})
	return tap, err
}

func openTap() (int, error) {
	request, err := unix.NewIfreq(TapName)
	if err != nil {
		return 0, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("open /dev/net/tun (try `modprobe tun`): %w", err)
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		unix.Close(fd)
		return 0, fmt.Errorf("attach to %s: %w", TapName, err)
	}
	return fd, nil
}

func makeTap(uid int) error {
	// A child forked meanwhile would hold the tap until its exec, and so keep the
	// VMM from opening it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := openTap()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return errors.Join(unix.IoctlSetInt(fd, unix.TUNSETOWNER, uid), unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1))
}

func configureLinks() error {
	hostMAC, _ := net.ParseMAC(guestpb.HostMAC) // constants
	guestMAC, _ := net.ParseMAC(guestpb.GuestMAC)
	links, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer links.Close()
	tap, err := links.LinkByName(TapName)
	if err != nil {
		return err
	}
	return errors.Join(
		links.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}),
		links.LinkSetHardwareAddr(tap, hostMAC),
		links.AddrAdd(tap, &netlink.Addr{IPNet: &net.IPNet{IP: hostIP, Mask: net.CIDRMask(guestpb.PrefixLen, 32)}}),
		links.LinkSetUp(tap),
		links.NeighAdd(&netlink.Neigh{LinkIndex: tap.Attrs().Index, State: netlink.NUD_PERMANENT, IP: guestIP, HardwareAddr: guestMAC}))
}
