package gateway_test

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"paddock/egress/dial"
	"paddock/egress/gateway"
	"paddock/egress/policy"
	"paddock/egress/spool"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const (
	patience = 60 * time.Second
	token    = "ghp_Canary/0123456789+abcdefghijklmnopqrst"
	// public is every origin's address. The rig's dialer leads it to loopback, and
	// fails for any address that it has no route for: none is ever sent a packet.
	public    = "203.0.113.10"
	elsewhere = "198.51.100.77"

	injecting = `{"allow": [{"host": "api.test", "inject": {"Authorization": "Bearer ${secret.token}"}}, {"host": "other.test"}]}`
)

var masked = strings.Repeat("*", len(token))

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func certify(template, parent *x509.Certificate, parentKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	if parent == nil {
		parent, parentKey = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(48*time.Hour)
	return must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)))), key
}

func authority(name string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
}

func poolOf(cert *x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(cert)
	return pool
}

var (
	guestRoot, guestRootKey   = certify(authority("guests' root"), nil, nil)
	originRoot, originRootKey = certify(authority("origins' root"), nil, nil)
	originCert, originKey     = certify(&x509.Certificate{
		DNSNames: []string{"api.test", "other.test", "evil.test", "*.cdn.test"}, IPAddresses: []net.IP{net.ParseIP(public)},
	}, originRoot, originRootKey)
)

// A rig is a gateway with a resolver and origins, and one sandbox.
type rig struct {
	*sandbox
	t       testing.TB
	gateway *gateway.Gateway
	issuer  *gateway.Issuer
	// destination, if set, is where every connection was going. Otherwise each says so first.
	destination atomic.Pointer[netip.AddrPort]
	accepted    atomic.Int64 // by the origins

	mu        sync.Mutex
	handler   http.HandlerFunc
	routes    map[uint16]string
	addresses func(name string) string
	secrets   func(id.Sandbox, policy.SecretRef) (gateway.Secret, error)
	beginErr  error
	queries   []string
	dials     []string
	requests  []*http.Request
	entries   []spool.Entry
	log       strings.Builder
}

type sandbox struct {
	*gateway.Session
	rig      *rig
	id       id.Sandbox
	tcp, dns string
}

func newRig(t testing.TB, profile string, adjust ...func(*gateway.Config, *dial.Config)) *rig {
	r := &rig{t: t, routes: map[uint16]string{}, addresses: func(string) string { return public }}
	r.handler = func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }
	r.setSecret(gateway.Secret{Value: token})
	r.serveHTTP(443, true, true)
	r.serveHTTP(80, false, false)
	cert, key := certify(authority("worker"), guestRoot, guestRootKey)
	r.issuer = must(gateway.NewIssuer(cert.Raw, key))
	dialing := dial.Config{Resolver: r.serveDNS(), Roots: poolOf(originRoot), Dial: r.dial}
	config := gateway.Config{
		Issuer: r.issuer, Secrets: r, Recorder: r, Log: slog.New(slog.NewTextHandler(r, nil)), OriginalDestination: r.readDestination,
	}
	for _, change := range adjust {
		change(&config, &dialing)
	}
	config.Dialer = dial.New(dialing)
	r.gateway = gateway.New(config)
	t.Cleanup(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if all := fmt.Sprint(r.entries, r.log.String()); strings.Contains(all, token) || strings.Contains(all, "query=") || strings.Contains(all, "panic") {
			t.Errorf("a secret, a query or a panic was logged: %s", all)
		}
	})
	r.sandbox = r.newSandbox(profile)
	return r
}

func compile(profile string, tenantDeny ...policy.Rule) *policy.Policy {
	return must(policy.Compile("team", must(policy.Parse([]byte(profile))), tenantDeny))
}

func (r *rig) newSandbox(profile string) *sandbox {
	tcp, udp := r.listen(), must(net.ListenPacket("udp", "127.0.0.1:0"))
	s := &sandbox{rig: r, id: id.New[id.Sandbox](), tcp: tcp.Addr().String(), dns: udp.LocalAddr().String()}
	s.Session = r.gateway.Serve(s.id, tcp, udp, gateway.Rules{Policy: compile(profile)})
	r.t.Cleanup(s.Close)
	return s
}

func (r *rig) listen() net.Listener {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	r.t.Cleanup(func() { _ = l.Close() })
	return l
}

func (r *rig) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func get[T any](r *rig, field *T) (value T) {
	r.locked(func() { value = *field })
	return value
}

func (r *rig) handle(h http.HandlerFunc) { r.locked(func() { r.handler = h }) }

func (r *rig) setSecret(s gateway.Secret) {
	r.locked(func() {
		r.secrets = func(_ id.Sandbox, ref policy.SecretRef) (gateway.Secret, error) {
			if ref.Name != "token" || s.Value == "" {
				return gateway.Secret{}, fault.Missing("secret")
			}
			return s, nil
		}
	})
}

func (r *rig) Resolve(_ context.Context, sandbox id.Sandbox, ref policy.SecretRef) (gateway.Secret, error) {
	return get(r, &r.secrets)(sandbox, ref)
}

func (r *rig) Record(e spool.Entry) { r.locked(func() { r.entries = append(r.entries, e) }) }
func (r *rig) Finish(e spool.Entry) { r.Record(e) }

func (r *rig) Begin(e spool.Entry) error {
	if err := get(r, &r.beginErr); err != nil {
		return err
	}
	e.Pending = true
	r.Record(e)
	return nil
}

func (r *rig) Write(p []byte) (int, error) {
	r.locked(func() { r.log.Write(p) })
	return len(p), nil
}

func (r *rig) dial(ctx context.Context, network, address string) (net.Conn, error) {
	to := netip.MustParseAddrPort(address)
	var route string
	r.locked(func() { r.dials, route = append(r.dials, address), r.routes[to.Port()] })
	if route == "" || !netip.MustParsePrefix("203.0.113.0/24").Contains(to.Addr()) && !to.Addr().IsLoopback() {
		return nil, syscall.ECONNREFUSED
	}
	return new(net.Dialer).DialContext(ctx, network, route)
}

func (r *rig) readDestination(conn net.Conn) (to netip.AddrPort, err error) {
	if fixed := r.destination.Load(); fixed != nil {
		return *fixed, nil
	}
	b := make([]byte, 6)
	if _, err := io.ReadFull(conn, b); err != nil {
		return to, err
	}
	err = to.UnmarshalBinary(b)
	return to, err
}

func (r *rig) serveDNS() string {
	conn := must(net.ListenPacket("udp", "127.0.0.1:0"))
	r.t.Cleanup(func() { _ = conn.Close() })
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, q *dns.Msg) {
		question, m := q.Question[0], new(dns.Msg).SetReply(q)
		m.RecursionAvailable = true
		var address string
		r.locked(func() {
			r.queries, address = append(r.queries, question.Name), r.addresses(strings.TrimSuffix(question.Name, "."))
		})
		kind := map[bool]string{false: "A", true: "AAAA"}[strings.Contains(address, ":")]
		if address == "" {
			m.Rcode = dns.RcodeNameError
		} else if dns.TypeToString[question.Qtype] == kind {
			m.Answer = []dns.RR{must(dns.NewRR(question.Name + " CNAME edge.example.")), must(dns.NewRR("edge.example. " + kind + " " + address))}
			m.Extra = []dns.RR{must(dns.NewRR("edge.example. TXT smuggled"))}
		}
		_ = w.WriteMsg(m)
	})}
	go func() { _ = server.ActivateAndServe() }()
	return conn.LocalAddr().String()
}

func (r *rig) resolveTo(address string) {
	r.locked(func() { r.addresses = func(string) string { return address } })
}

func originTLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{originCert.Raw}, PrivateKey: originKey}}}
}

func protocols(http2 bool) *http.Protocols {
	p := new(http.Protocols)
	p.SetHTTP1(true)
	p.SetHTTP2(http2)
	return p
}

func (r *rig) serveHTTP(port uint16, secure, http2 bool) {
	l := r.listen()
	server := &http.Server{
		TLSConfig: originTLS(), Protocols: protocols(http2), ErrorLog: slog.NewLogLogger(slog.DiscardHandler, 0),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				r.accepted.Add(1)
			}
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if _, benchmark := r.t.(*testing.B); !benchmark {
				r.locked(func() { r.requests = append(r.requests, req.Clone(context.Background())) })
			}
			get(r, &r.handler)(w, req)
		}),
	}
	r.t.Cleanup(func() { _ = server.Close() })
	r.locked(func() { r.routes[port] = l.Addr().String() })
	if secure {
		go func() { _ = server.ServeTLS(l, "", "") }()
	} else {
		go func() { _ = server.Serve(l) }()
	}
}

func (r *rig) serveTCP(port uint16, serve func(net.Conn)) {
	l := r.listen()
	r.locked(func() { r.routes[port] = l.Addr().String() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() { defer conn.Close(); serve(conn) }()
		}
	}()
}

// connect is the guest's connection to an address, as redirected to the gateway.
func (s *sandbox) connect(to string) net.Conn {
	conn := must(net.Dial("tcp", s.tcp))
	s.rig.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	must(conn.Write(must(netip.MustParseAddrPort(to).MarshalBinary())))
	return conn
}

func (s *sandbox) connectTLS(serverName string) *tls.Conn {
	return tls.Client(s.connect(elsewhere+":443"), &tls.Config{ServerName: serverName, RootCAs: poolOf(guestRoot)})
}

// client sends every connection to an address that is no origin's.
func (s *sandbox) client(http2 bool) *http.Client {
	return &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: poolOf(guestRoot)}, Protocols: protocols(http2), DisableCompression: true,
			MaxIdleConnsPerHost: 64, ExpectContinueTimeout: patience,
			DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
				_, port, _ := net.SplitHostPort(address)
				return s.connect(elsewhere + ":" + port), nil
			},
		},
	}
}

func (s *sandbox) lookup(name string, kind uint16) *dns.Msg {
	reply, _, err := (&dns.Client{Timeout: patience}).Exchange(new(dns.Msg).SetQuestion(name+".", kind).SetEdns0(1232, false), s.dns)
	return must(reply, err)
}

type result struct {
	status int
	header http.Header
	body   string
}

func read(response *http.Response, err error) result {
	if err != nil {
		return result{body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return result{body: string(body) + err.Error()}
	}
	return result{response.StatusCode, response.Header, string(body)}
}

// do sends a request. Headers are names and values in turn.
func do(c *http.Client, method, url, body string, headers ...string) result {
	request := must(http.NewRequest(method, url, strings.NewReader(body)))
	for pair := range slices.Chunk(headers, 2) {
		request.Header[pair[0]] = append(request.Header[pair[0]], pair[1])
	}
	request.Host = request.Header.Get("Host")
	return read(c.Do(request))
}

// raw sends text, whose lines end in "\n", as it is.
func raw(conn net.Conn, text string) result {
	_, _ = io.WriteString(conn, strings.ReplaceAll(text, "\n", "\r\n"))
	return read(http.ReadResponse(bufio.NewReader(conn), nil))
}

func (r *rig) want(got result, status int, parts ...string) {
	r.t.Helper()
	for _, part := range append(parts, "") {
		if got.status != status || !strings.Contains(got.body, part) || strings.Contains(fmt.Sprint(got), token) {
			r.t.Fatalf("got %d %.500q %v; want %d with %q, and no secret", got.status, got.body, got.header, status, parts)
		}
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %.500v, want %.500v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (r *rig) wantNothingSent() {
	r.t.Helper()
	equal(r.t, "requests at the origin", len(get(r, &r.requests)), 0)
}

func (r *rig) lastRequest() *http.Request {
	requests := get(r, &r.requests)
	return requests[len(requests)-1]
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("still waiting for %s; the entries are %+v", what, get(r, &r.entries))
		}
	}
}

// logged waits for a finished entry whose "KIND DECISION HOST:PORT RULE REASON" holds text.
func (r *rig) logged(text string) (found spool.Entry) {
	r.t.Helper()
	r.eventually("the entry "+text, func() bool {
		return slices.ContainsFunc(get(r, &r.entries), func(e spool.Entry) bool {
			found = e
			return !e.Pending && strings.Contains(fmt.Sprintf("%s %s %s:%d %s %s", e.Kind, e.Decision, e.Host, e.Port, e.Rule, e.Reason), text)
		})
	})
	return found
}

func wantClosed(t testing.TB, from io.Reader) {
	t.Helper()
	data, err := io.ReadAll(from)
	if timeout, ok := err.(net.Error); len(data) > 0 || ok && timeout.Timeout() { //nolint:errorlint // a connection's own error
		t.Fatalf("read %q, %v; want the connection closed", data, err)
	}
}

// eachVersion runs a test for each pairing of the guest's and the origin's HTTP.
func eachVersion(t *testing.T, profile string, test func(*testing.T, *rig, *http.Client)) {
	for name, http2 := range map[string][2]bool{"h1": {false, true}, "h2": {true, true}, "h2-to-h1": {true, false}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, profile)
			r.serveHTTP(443, true, http2[1])
			test(t, r, r.client(http2[0]))
		})
	}
}
