package network

import (
	"errors"
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	dnsPort               = 53
	interceptPort         = 1022
	destinationOffset     = 16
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
		slices.Concat(ipv4, toPort(unix.IPPROTO_UDP, dnsPort), []expr.Any{&expr.Redir{}}),
	}}
}

// intercepted matches what intercept has turned to the host's own sockets.
func intercepted(protocolNumber byte, port uint16) []expr.Any {
	return append(toPort(protocolNumber, port),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: destinationOffset, Len: 4},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: hostIP})
}

func toPort(protocolNumber byte, port uint16) []expr.Any {
	return append(protocol(protocolNumber),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: destinationPortOffset, Len: 2},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binaryutil.BigEndian.PutUint16(port)})
}

// Listen opens the sockets that get every TCP connection and every DNS datagram
// that the guest sends. A connection's SO_ORIGINAL_DST is where it was aimed.
func (n Namespace) Listen() (tcp *net.TCPListener, dns *net.UDPConn, err error) {
	err = n.Do(func() (err error) {
		if tcp, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: hostIP, Port: interceptPort}); err != nil {
			return err
		}
		if dns, err = net.ListenUDP("udp4", &net.UDPAddr{IP: hostIP, Port: dnsPort}); err != nil {
			return errors.Join(err, tcp.Close())
		}
		return nil
	})
	return tcp, dns, err
}
