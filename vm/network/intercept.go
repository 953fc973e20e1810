package network

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

const (
	dnsPort               = 53
	interceptPort         = 1022
	destinationPortOffset = 2
)

// intercept hands the guest's TCP and DNS, whatever their destination, to the
// sockets of Listen. While those are closed, the kernel refuses both.
func intercept() chain {
	ipv4 := meta(expr.MetaKeyNFPROTO, expr.CmpOpEq, []byte{unix.NFPROTO_IPV4})
	return chain{"intercept", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, [][]expr.Any{
		slices.Concat(ipv4, protocol(unix.IPPROTO_TCP), []expr.Any{
			&expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(interceptPort)},
			&expr.Redir{RegisterProtoMin: 1},
		}),
		slices.Concat(ipv4, protocol(unix.IPPROTO_UDP), []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: destinationPortOffset, Len: 2},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binaryutil.BigEndian.PutUint16(dnsPort)},
			&expr.Redir{},
		}),
	}}
}

// Listen opens the sockets that get every TCP connection and every DNS datagram
// that the guest sends. A connection's SO_ORIGINAL_DST is where it was aimed.
func (n Namespace) Listen() (tcp *net.TCPListener, dns *net.UDPConn, err error) {
	host := netip.MustParseAddr(guestpb.HostAddr)
	err = n.Do(func() (err error) {
		if tcp, err = net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(host, interceptPort))); err != nil {
			return err
		}
		if dns, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(host, dnsPort))); err != nil {
			return errors.Join(err, tcp.Close())
		}
		return nil
	})
	return tcp, dns, err
}
