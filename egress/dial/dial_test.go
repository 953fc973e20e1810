package dial

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"
)

// recording returns a dialer that sends nothing, and the addresses that it was asked to dial.
func recording(config Config) (*Dialer, *[]string) {
	dialled := new([]string)
	config.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
		*dialled = append(*dialled, address)
		return nil, syscall.ECONNREFUSED
	}
	d := New(config)
	d.own.read = func() ([]net.Addr, error) {
		return []net.Addr{&net.IPNet{IP: net.IPv4(203, 0, 113, 5), Mask: net.CIDRMask(24, 32)}}, nil
	}
	return d, dialled
}

func prefixes(texts ...string) []netip.Prefix { return newClass("", texts...).prefixes }

func TestEdgesOfEachRange(t *testing.T) {
	for reason, addresses := range map[string]string{
		"loopback":   "127.0.0.0 127.255.255.255 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::",
		"private":    "10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.0 192.168.255.255 fd00:ec2::254 2001:db8::5efe:a00:1",
		"link-local": "169.254.0.0 169.254.255.255 fe80::1%eth0 ::ffff:a9fe:a9fe",
		"NAT":        "100.64.0.0 100.127.255.255",
		"multicast":  "224.0.0.0 239.255.255.255 ff02::1",
		"reserved":   "0.0.0.0 0.255.255.255 :: ::7f00:1 64:ff9b:1::1 fec0::1 192.0.0.192 198.19.255.255 240.0.0.0 255.255.255.255",
		"Teredo":     "2001::1",
		"cloud":      "168.63.129.16",
		"own":        "203.0.113.5 ::ffff:203.0.113.5 64:ff9b::cb00:7105",
		"": "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255 169.255.0.0 172.15.255.255 " +
			"172.32.0.0 192.167.255.255 192.169.0.0 223.255.255.255 203.0.113.6 2001:db8::1 64:ff9b::cb00:7106",
	} {
		for address := range strings.FieldsSeq(addresses) {
			d, dialled := recording(Config{})
			_, _, err := d.Dial(t.Context(), address, 443, nil)
			denied, isDenied := errors.AsType[*DeniedError](err)
			if isDenied != (reason != "") || isDenied && !strings.Contains(denied.Reason, reason) || isDenied == (len(*dialled) == 1) {
				t.Errorf("%s: %v, dialled %v; want reason %q", address, err, *dialled, reason)
			}
		}
	}
}

func TestWhatAnOperatorCanOpen(t *testing.T) {
	d, dialled := recording(Config{AllowPrivate: prefixes("127.0.0.0/8", "10.1.0.0/16", "203.0.113.5/32")})
	for _, address := range []string{"127.0.0.1:80", "10.1.2.3:80", "203.0.113.5:80", "localhost:81", "10.2.0.0:80", "10.1.2.3:25", "203.0.113.9:smtp"} {
		_, _ = d.DialContext(t.Context(), "tcp", address)
	}
	_, _ = d.DialContext(t.Context(), "udp", "10.1.2.3:80")
	if want := []string{"127.0.0.1:80", "10.1.2.3:80", "203.0.113.5:80", "127.0.0.1:81"}; !slices.Equal(*dialled, want) {
		t.Errorf("dialled %v, want %v", *dialled, want)
	}
}

func TestUnknownOwnAddressesFailClosed(t *testing.T) {
	d, dialled := recording(Config{})
	d.own.read = func() ([]net.Addr, error) { return nil, syscall.EMFILE }
	if _, _, err := d.Dial(t.Context(), "203.0.113.9", 443, nil); !errors.Is(err, syscall.EMFILE) || len(*dialled) > 0 {
		t.Errorf("got %v, dialled %v", err, *dialled)
	}
}

func TestEachAddressOfANameIsJudged(t *testing.T) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	go func() {
		_ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, q *dns.Msg) {
			m := new(dns.Msg).SetRcode(q, dns.RcodeNameError)
			for i := 1; i <= 4 && q.Question[0].Name == "mixed.test."; i++ {
				record, _ := dns.NewRR(fmt.Sprintf("mixed.test. A 127.0.%d.1", i))
				m.Rcode, m.Answer = dns.RcodeSuccess, append(m.Answer, record)
			}
			_ = w.WriteMsg(m)
		}))
	}()
	d, dialled := recording(Config{Resolver: conn.LocalAddr().String(), AllowPrivate: prefixes("127.0.2.0/23", "127.0.4.0/24")})
	vetoed := errors.New("vetoed")
	_, _, err = d.Dial(t.Context(), "mixed.test", 443, func(to netip.AddrPort) error {
		return map[string]error{"127.0.3.1:443": vetoed}[to.String()]
	})
	slices.Sort(*dialled)
	if !errors.Is(err, syscall.ECONNREFUSED) || fmt.Sprint(*dialled) != "[127.0.2.1:443 127.0.4.1:443]" {
		t.Errorf("got %v, dialled %v", err, *dialled)
	}
	if _, err := d.Lookup(t.Context(), "127.0.2.1", 443, func(netip.AddrPort) error { return vetoed }); !errors.Is(err, vetoed) {
		t.Errorf("a veto gave %v", err)
	}
	if _, err := d.Lookup(t.Context(), "absent.test", 443, nil); !IsNotFound(err) {
		t.Errorf("an absent name gave %v", err)
	}
}

func TestHTTPClient(t *testing.T) {
	server := httptest.NewTLSServer(http.RedirectHandler("/elsewhere", http.StatusTemporaryRedirect))
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	guarded, dialled := recording(Config{Roots: roots})
	_, err := guarded.HTTPClient().Get(server.URL) //nolint:bodyclose // there is none
	if _, denied := errors.AsType[*DeniedError](err); !denied || len(*dialled) > 0 {
		t.Errorf("loopback gave %v", err)
	}
	response, err := New(Config{Roots: roots, AllowPrivate: prefixes("127.0.0.1/32")}).HTTPClient().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusTemporaryRedirect {
		t.Errorf("got status %d, want the redirect itself", response.StatusCode)
	}
}
