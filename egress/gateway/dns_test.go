package gateway_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"paddock/egress/dial"
	"paddock/egress/gateway"
	"paddock/egress/policy"
)

func TestNoDataLeavesInNames(t *testing.T) {
	r := newRig(t, injecting)
	for _, name := range []string{"c2VjcmV0.evil.test", "x.api.test", `api\.test`, `api.test\000.evil`, "4.3.2.1", "test"} {
		for _, kind := range []uint16{dns.TypeA, dns.TypeTXT, dns.TypeAAAA} {
			equal(t, name, r.lookup(name, kind).Rcode, dns.RcodeNameError)
		}
	}
	for _, kind := range []uint16{dns.TypeAAAA, dns.TypeTXT, dns.TypeHTTPS, dns.TypeSVCB, dns.TypeANY, dns.TypeNULL} {
		reply := r.lookup("api.test", kind)
		equal(t, dns.TypeToString[kind], fmt.Sprint(reply.Rcode, reply.Answer), "0 []")
	}
	overTCP := &dns.Conn{Conn: r.connect(elsewhere + ":53")}
	for range 2 {
		equal(t, "write", overTCP.WriteMsg(new(dns.Msg).SetQuestion("tcp.evil.test.", dns.TypeA)), nil)
		equal(t, "over TCP", must(overTCP.ReadMsg()).Rcode, dns.RcodeNameError)
	}
	equal(t, "queries and dials", len(get(r, &r.queries))+len(get(r, &r.dials)), 0)
	r.logged("dns deny c2vjcmv0.evil.test:0 default no rule allows this host")
	equal(t, "says why", strings.Contains(r.lookup("evil.test", dns.TypeA).String(), "no rule allows this host"), true)
}

func TestAnswersAreRebuilt(t *testing.T) {
	r := newRig(t, injecting)
	reply := r.lookup("aPi.TeSt", dns.TypeA)
	equal(t, "answer", fmt.Sprint(reply.Answer), "[aPi.TeSt.\t30\tIN\tA\t"+public+"]")
	equal(t, "extra records besides EDNS", len(reply.Extra), 1)
	equal(t, "asked upstream", fmt.Sprint(get(r, &r.queries)), "[api.test.]")
	r.logged("dns allow api.test:0 allow[0]")
	r.resolveTo("")
	equal(t, "absent name", r.lookup("api.test", dns.TypeA).Rcode, dns.RcodeNameError)
	r.resolveTo("2001:db8::1")
	equal(t, "IPv6 only", r.lookup("api.test", dns.TypeA).Answer[0].(*dns.A).A.String(), "241.0.0.1")
}

func TestRebinding(t *testing.T) {
	r := newRig(t, injecting)
	equal(t, "first answer", len(r.lookup("api.test", dns.TypeA).Answer), 1)
	for _, address := range []string{"127.0.0.1", "10.0.0.5", "169.254.169.254", "100.64.0.1", "64:ff9b::a00:1", "fd00::1"} {
		r.resolveTo(address)
		equal(t, address, r.lookup("api.test", dns.TypeA).Rcode, dns.RcodeNameError)
		got := do(r.client(false), "GET", "https://api.test/", "")
		r.want(got, 403, "the platform denies")
		equal(t, "tells the address", strings.Contains(got.body, address), false)
	}
	equal(t, "dials", len(get(r, &r.dials)), 0)
	equal(t, "secrets used", len(r.logged("http deny api.test:443 platform").Secrets), 0)
}

func TestDeniedRangesApplyToNames(t *testing.T) {
	r := newRig(t, injecting)
	c := r.client(false)
	r.want(do(c, "GET", "https://api.test/", ""), 200)
	r.Set(gateway.Rules{Policy: compile(injecting, policy.Rule{CIDR: "203.0.113.0/24"})})
	r.want(do(c, "GET", "https://api.test/", ""), 403, "tenant_deny[0]")
	equal(t, "look-up", r.lookup("api.test", dns.TypeA).Rcode, dns.RcodeNameError)
	equal(t, "dials", len(get(r, &r.dials)), 1)
}

func TestRotatingAddresses(t *testing.T) {
	r := newRig(t, injecting)
	n := 0
	r.locked(func() { r.addresses = func(string) string { n++; return fmt.Sprint("203.0.113.", n%250+1) } })
	for range 200 {
		address := r.lookup("other.test", dns.TypeA).Answer[0].(*dns.A).A.String()
		r.want(raw(r.connect(address+":80"), "GET / HTTP/1.1\nHost: other.test\nConnection: close\n\n"), 200)
	}
}

func TestOpenedLoopbackGetsAStandIn(t *testing.T) {
	r := newRig(t, `{"allow": [{"host": "db.test", "ports": [5432], "mode": "tcp"}]}`, func(_ *gateway.Config, d *dial.Config) {
		d.AllowPrivate = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
	})
	r.resolveTo("127.0.0.7")
	r.serveTCP(5432, greetAndEcho)
	equal(t, "answer", r.lookup("db.test", dns.TypeA).Answer[0].(*dns.A).A.String(), "240.0.0.7")
	converse(t, r.connect("240.0.0.7:5432"))
	equal(t, "dials", fmt.Sprint(get(r, &r.dials)), "[127.0.0.7:5432]")
}

func TestLookupsAreLimited(t *testing.T) {
	silent := must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer silent.Close()
	r := newRig(t, `{"default": "allow"}`, func(_ *gateway.Config, d *dial.Config) {
		d.Resolver = silent.LocalAddr().String()
	})
	conn := must(dns.Dial("udp", r.dns))
	defer conn.Close()
	for i := range gateway.MaxLookups + 1 {
		equal(t, "write", conn.WriteMsg(new(dns.Msg).SetQuestion(fmt.Sprint("n", i, ".test."), dns.TypeA)), nil)
	}
	r.logged("platform the sandbox is over its limit")
}
