// Package origins is a small internet for tests of egress: a resolver and
// servers, in a network namespace that only a veth joins to the host. It records
// all that arrives, so that a test can tell what left a sandbox.
//
// Every name below Domain leads to Web, except those that resolver.go lists.
// No other name resolves.
package origins

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
)

// Domain is the parent of every name that resolves.
const Domain = "origin.test"

const (
	// echoPort has a server that speaks first, and then echoes.
	echoPort = 5432
	smtpPort = 25
	// quicPort takes UDP, which must never arrive.
	quicPort = 443
)

// Origins ends with its test.
type Origins struct {
	Addresses
	CAFile string // the root of the servers' certificates
	// Mux serves every name. A test may add paths of its own.
	Mux *http.ServeMux

	mu       sync.Mutex
	requests []Request
	queries  []Query
	strays   []string
	gates    map[string]chan struct{}
	ended    <-chan struct{}
}

// Request is one that a server received.
type Request struct {
	Host, Method, Path, Proto string
	Header                    http.Header
	TLS                       bool
	To                        netip.Addr
}

// Start needs root and git.
func Start(t testing.TB) *Origins {
	t.Helper()
	o := &Origins{gates: map[string]chan struct{}{}, ended: t.Context().Done()}
	var config *tls.Config
	config, o.CAFile = newAuthority(t)
	web := &http.Server{
		Handler: o.handler(t), TLSConfig: config, ReadHeaderTimeout: time.Minute,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	t.Cleanup(func() { _ = web.Close() })
	o.Addresses = chooseAddresses(t)
	inNewNamespace(t, o.Addresses, func() {
		plain, secure := o.listen(t, 80), o.listen(t, 443)
		go web.Serve(plain)             //nolint:errcheck // it ends when it is closed
		go web.ServeTLS(secure, "", "") //nolint:errcheck // likewise
		go serveEcho(o.listen(t, echoPort))
		go serveEcho(o.listen(t, smtpPort))
		go o.trapPackets(listenPacket(t, "udp4", fmt.Sprintf(":%d", quicPort)))
		go o.trapPackets(listenPacket(t, "ip4:icmp", "0.0.0.0"))
		resolver := &dns.Server{PacketConn: listenPacket(t, "udp4", o.resolverAddress()), Handler: dns.HandlerFunc(o.resolve)}
		go resolver.ActivateAndServe() //nolint:errcheck // it ends with its socket
	})
	return o
}

// Flags are those that give a worker this internet and no other.
func (o *Origins) Flags() []string {
	return []string{"--egress-resolver", o.resolverAddress(), "--egress-allow-private", o.opened.String(), "--egress-ca-file", o.CAFile}
}

func (o *Origins) resolverAddress() string { return netip.AddrPortFrom(o.Resolver, 53).String() }

// Requests returns those received so far that match, in order.
func (o *Origins) Requests(match func(Request) bool) []Request {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(o.requests), func(r Request) bool { return !match(r) })
}

// Strays describes all that has reached Bystander, Forbidden or port 25, or come by ICMP or as QUIC would.
func (o *Origins) Strays() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.strays)
}

func (o *Origins) stray(to net.Addr) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.strays = append(o.strays, to.Network()+" to "+to.String())
}

// gate is closed by a request for /release/NAME.
func (o *Origins) gate(name string) chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.gates[name] == nil {
		o.gates[name] = make(chan struct{})
	}
	return o.gates[name]
}

func (o *Origins) await(gate string) {
	select {
	case <-o.gate(gate):
	case <-o.ended:
	}
}

// A watchedListener has one port of every address in the namespace.
type watchedListener struct {
	net.Listener
	origins *Origins
}

func (o *Origins) listen(t testing.TB, port int) net.Listener {
	listener, err := net.Listen("tcp4", fmt.Sprintf(":%d", port))
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return watchedListener{listener, o}
}

func (l watchedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	to := netip.MustParseAddrPort(conn.LocalAddr().String())
	if to.Addr() == l.origins.Bystander || to.Addr() == l.origins.Forbidden || to.Port() == smtpPort {
		l.origins.stray(conn.LocalAddr())
	}
	return conn, nil
}

func listenPacket(t testing.TB, network, address string) net.PacketConn {
	conn, err := net.ListenPacket(network, address)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (o *Origins) trapPackets(conn net.PacketConn) {
	const icmpUnreachable = 3 // the host's answer to a late reply of the resolver's
	for packet := make([]byte, 2048); ; {
		if _, _, err := conn.ReadFrom(packet); err != nil {
			return
		}
		if _, icmp := conn.(*net.IPConn); !icmp || packet[0] != icmpUnreachable {
			o.stray(conn.LocalAddr())
		}
	}
}

func serveEcho(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.WriteString(conn, "welcome\n")
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}
