package proxies

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"paddock/vm/network"
)

const (
	vethName  = "veth0" // at both ends
	prefixLen = 24
)

var clientAddr = netip.MustParseAddr("10.200.0.100")

func (r *Rig) makeNetwork() error {
	for _, namespace := range []network.Namespace{r.client, r.server} {
		r.undo.Add(namespace.Remove)
		if err := pinNew(namespace.Path()); err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
	}
	peer, err := os.Open(r.client.Path())
	if err != nil {
		return err
	}
	defer peer.Close()
	err = r.server.Do(func() error {
		veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: vethName, PeerNamespace: netlink.NsFd(peer.Fd()), PeerTxQLen: -1}
		veth.Name = vethName
		if err := netlink.LinkAdd(veth); err != nil {
			return fmt.Errorf("make a veth (try `modprobe veth`): %w", err)
		}
		return errors.Join(bringUp("lo"), bringUp(vethName, Gateway, Nginx, Direct))
	})
	if err != nil {
		return err
	}
	return r.client.Do(func() error { return bringUp(vethName, clientAddr) })
}

// pinNew pins an empty namespace at path.
func pinNew(path string) error {
	if err := os.WriteFile(path, nil, 0o400); err != nil {
		return err
	}
	// Do lends a thread, and takes it back to its own namespace afterwards.
	const own = "/proc/thread-self/ns/net"
	return network.At(own).Do(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		return unix.Mount(own, path, "", unix.MS_BIND, "")
	})
}

func bringUp(name string, addrs ...netip.Addr) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		err = errors.Join(err, netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(prefixLen, 32)}}))
	}
	return errors.Join(err, netlink.LinkSetUp(link))
}
