package gateway_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"paddock/egress/gateway"
	"paddock/egress/policy"
)

const database = `{"allow": [{"host": "db.test", "ports": [5432], "mode": "tcp"}, {"host": "api.test", "ports": [443, 5432]}]}`

func greetAndEcho(conn net.Conn) {
	_, _ = io.WriteString(conn, "220 ready\n")
	_, _ = io.Copy(conn, conn)
	_, _ = io.WriteString(conn, "bye\n")
}

func converse(t *testing.T, conn net.Conn) {
	t.Helper()
	lines := bufio.NewReader(conn)
	equal(t, "greeting", must(lines.ReadString('\n')), "220 ready\n")
	must(io.WriteString(conn, "ping\n"))
	equal(t, "half close", conn.(*net.TCPConn).CloseWrite(), nil)
	equal(t, "the rest", string(must(io.ReadAll(lines))), "ping\nbye\n")
}

func refused(t *testing.T, conn net.Conn) {
	t.Helper()
	_, _ = io.WriteString(conn, "SSH-2.0-test\r\n")
	wantClosed(t, conn)
}

func TestTCPGoesOnlyWhereTheGatewayResolved(t *testing.T) {
	r := newRig(t, database)
	r.serveTCP(5432, greetAndEcho)
	r.locked(func() {
		r.addresses = func(name string) string {
			return map[string]string{"db.test": public, "api.test": "203.0.113.20"}[name]
		}
	})
	forged := new(dns.Msg).SetReply(new(dns.Msg).SetQuestion("db.test.", dns.TypeA))
	forged.Answer = []dns.RR{must(dns.NewRR("db.test. A 203.0.113.66"))}
	udp := must(dns.Dial("udp", r.dns))
	defer udp.Close()
	equal(t, "write", udp.WriteMsg(forged), nil)
	r.lookup("api.test", dns.TypeA)
	for _, to := range []string{"203.0.113.66:5432", "203.0.113.20:5432", public + ":5433", "169.254.169.254:5432"} {
		refused(t, r.connect(to))
	}
	equal(t, "dials", len(get(r, &r.dials)), 0)
	r.logged("tcp deny 203.0.113.66:5432 default no rule allows this address")
	r.logged(`tcp deny api.test:5432 default the rule allow[1] covers only HTTP`)

	// This session has never been asked for the name, as after a wake.
	converse(t, r.newSandbox(database).connect(public+":5432"))
	e := r.logged("tcp allow db.test:5432 allow[0]")
	equal(t, "bytes", fmt.Sprint(e.BytesSent, e.BytesReceived), "5 19")
}

func TestTCPRuleIsNoWayToAnotherSite(t *testing.T) {
	r := newRig(t, `{"allow": [{"host": "db.test", "mode": "tcp"}]}`)
	r.lookup("db.test", dns.TypeA)
	conn := tls.Client(r.connect(public+":443"), &tls.Config{ServerName: "evil.test", RootCAs: poolOf(guestRoot)})
	r.want(raw(conn, "GET / HTTP/1.1\nHost: evil.test\n\n"), 403)
	r.want(raw(r.connect(public+":80"), "GET / HTTP/1.1\nHost: evil.test\n\n"), 403)
	r.wantNothingSent()
}

func TestRanges(t *testing.T) {
	r := newRig(t, `{"allow": [{"cidr": "203.0.113.0/28", "ports": [22, 80]}, {"cidr": "10.0.0.0/8", "ports": [22]},
		{"cidr": "203.0.113.10", "ports": [443], "methods": ["GET"]}], "deny": [{"cidr": "203.0.113.9"}, {"host": "evil.test"}]}`)
	r.serveTCP(22, greetAndEcho)
	for _, to := range []string{"203.0.113.16:22", "203.0.113.9:22", "10.0.0.1:22", public + ":23"} {
		refused(t, r.connect(to))
	}
	equal(t, "dials", len(get(r, &r.dials)), 0)
	r.logged("tcp deny 10.0.0.1:22 platform the platform denies a private address")
	r.want(raw(r.connect(public+":80"), "GET / HTTP/1.1\nHost: evil.test\n\n"), 403, "deny[1]")
	r.want(raw(r.connect(public+":80"), "GET / HTTP/1.1\nHost: unnamed.test\n\n"), 200)
	converse(t, r.connect("203.0.113.15:22"))

	conn := tls.Client(r.connect(public+":443"), &tls.Config{ServerName: public, RootCAs: poolOf(guestRoot)})
	r.want(raw(conn, "GET / HTTP/1.1\nHost: "+public+"\n\n"), 200)
	r.want(raw(conn, "PUT / HTTP/1.1\nHost: "+public+"\n\n"), 403)
}

func TestDefaultAllow(t *testing.T) {
	const open = `{"default": "allow", "deny": [{"host": "evil.test"}]}`
	r := newRig(t, open)
	r.Set(gateway.Rules{Policy: compile(open, policy.Rule{Host: "api.test", Paths: []string{"/admin"}})})
	r.serveTCP(25, greetAndEcho)
	r.serveTCP(3306, greetAndEcho)
	refused(t, r.connect(public+":25"))
	refused(t, r.connect("192.168.1.1:3306"))
	r.want(raw(r.connect("169.254.169.254:80"), "GET / HTTP/1.1\nHost: 169.254.169.254\n\n"), 403, "link-local")
	r.want(raw(r.connect(public+":80"), "GET / HTTP/1.1\nHost: 2852039166\n\n"), 403)
	r.want(do(r.client(true), "GET", "https://evil.test/", ""), 403, "deny[0]")
	r.want(do(r.client(true), "GET", "https://api.test/ADMIN/x", ""), 403, "tenant_deny[0]")
	equal(t, "dials", len(get(r, &r.dials)), 0)

	plain := r.connect(public + ":80")
	r.want(raw(plain, "GET / HTTP/1.1\nHost: other.test\n\n"), 200)
	r.want(raw(plain, "GET / HTTP/1.1\nHost: evil.test\n\n"), 403)
	unopened := tls.Client(r.connect(elsewhere+":443"), &tls.Config{ServerName: "other.test", RootCAs: poolOf(originRoot)})
	r.want(raw(unopened, "GET / HTTP/1.1\nHost: other.test\n\n"), 200)
	converse(t, r.connect(public+":3306"))
}

// fragmenting sends its first write, a ClientHello, as many small records.
type fragmenting struct {
	net.Conn
	done bool
}

func (c *fragmenting) Write(p []byte) (int, error) {
	if c.done {
		return c.Conn.Write(p)
	}
	c.done = true
	for part := range slices.Chunk(p[5:], 7) {
		if _, err := c.Conn.Write(append([]byte{22, 3, 1, 0, byte(len(part))}, part...)); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func TestServerNames(t *testing.T) {
	r := newRig(t, `{"allow": [{"host": "api.test"}, {"host": "other.test", "mode": "passthrough"}]}`)
	for _, name := range []string{"", "api.test\x00.evil.test", "api。test", "api.test:443"} {
		conn := tls.Client(r.connect(public+":443"), &tls.Config{ServerName: name, InsecureSkipVerify: true})
		equal(t, fmt.Sprintf("handshake with %q", name), fmt.Sprint(conn.Handshake()), "remote error: tls: access denied")
	}
	r.logged("has no server name")
	r.want(raw(r.connectTLS("evil.test"), "GET /x?query=1 HTTP/1.1\nHost: evil.test\n\n"), 403,
		"host: evil.test", "reason: no rule allows this host", "profile: team")
	equal(t, "path", r.logged("http deny evil.test:443").Path, "/x")
	equal(t, "queries and dials", len(get(r, &r.queries))+len(get(r, &r.dials)), 0)

	for name, config := range map[string]*tls.Config{"API.test": {RootCAs: poolOf(guestRoot)}, "other.test": {RootCAs: poolOf(originRoot)}} {
		config.ServerName = name
		conn := tls.Client(&fragmenting{Conn: r.connect(elsewhere + ":443")}, config)
		r.want(raw(conn, "GET / HTTP/1.1\nHost: "+name+"\nConnection: close\n\n"), 200, "hello")
		_ = conn.Close()
	}
	equal(t, "dials", fmt.Sprint(get(r, &r.dials)), "["+public+":443 "+public+":443]")
	equal(t, "counts bytes", r.logged("tls allow other.test:443 allow[1]").BytesReceived > 0, true)

	pinned := tls.Client(r.connect(public+":443"), &tls.Config{ServerName: "api.test", RootCAs: poolOf(originRoot)})
	equal(t, "pinned handshake fails", pinned.Handshake() != nil, true)
	r.logged(`needs "mode": "passthrough"`)
}

func TestReportOnly(t *testing.T) {
	const profile = `{"report_only": true, "deny": [{"host": "api.test", "methods": ["DELETE"]}],
		"allow": [{"host": "api.test", "inject": {"Authorization": "${secret.token}"}}]}`
	r := newRig(t, profile)
	r.Set(gateway.Rules{Policy: compile(profile, policy.Rule{Host: "evil.test"})})
	c := r.client(false)
	r.want(do(c, "GET", "https://evil.test/", ""), 403, "tenant_deny[0]")
	r.want(do(c, "GET", "http://10.0.0.1/", ""), 403, "private")
	r.wantNothingSent()
	equal(t, "answers", len(r.lookup("other.test", dns.TypeA).Answer), 1)
	r.want(do(c, "POST", "https://other.test/a", ""), 200)
	r.want(do(c, "DELETE", "https://api.test/a", ""), 200)
	equal(t, "credential", r.lastRequest().Header.Get("Authorization"), "")
	r.serveTCP(22, greetAndEcho)
	converse(t, r.connect(public+":22"))
	for _, entry := range []string{"dns deny other.test", "http deny other.test", "http deny api.test:443 deny[0]", "tcp deny other.test:22"} {
		equal(t, entry, r.logged(entry).ReportOnly, true)
	}
}

func TestSetClosesWhatItForbids(t *testing.T) {
	const kept = `{"host": "a.cdn.test", "mode": "passthrough"}`
	r := newRig(t, `{"allow": [{"host": "db.test", "ports": [5432], "mode": "tcp"}, {"host": "api.test"},
		{"host": "other.test", "mode": "passthrough"}, {"host": "evil.test", "mode": "passthrough"}, `+kept+`]}`)
	r.serveTCP(5432, greetAndEcho)
	db := r.connect(public + ":5432")
	must(io.ReadFull(db, make([]byte, len("220 ready\n"))))
	conns := map[string]net.Conn{"api.test": r.connectTLS("api.test")}
	for _, name := range []string{"other.test", "evil.test", "a.cdn.test"} {
		conns[name] = tls.Client(r.connect(public+":443"), &tls.Config{ServerName: name, RootCAs: poolOf(originRoot)})
	}
	for name, conn := range conns {
		r.want(raw(conn, "GET / HTTP/1.1\nHost: "+name+"\n\n"), 200)
	}
	r.Set(gateway.Rules{Policy: compile(`{"allow": [{"host": "other.test", "methods": ["GET"]}, ` + kept + `]}`)})
	for _, conn := range []net.Conn{db, conns["api.test"], conns["other.test"], conns["evil.test"]} {
		wantClosed(t, conn)
	}
	r.want(raw(conns["a.cdn.test"], "GET / HTTP/1.1\nHost: a.cdn.test\n\n"), 200)
	r.Set(gateway.Rules{})
	wantClosed(t, conns["a.cdn.test"])
}

func TestConnectionsAreLimited(t *testing.T) {
	r := newRig(t, injecting)
	first := r.connect(public + ":80")
	for range gateway.MaxConnections - 1 {
		r.connect(public + ":80")
	}
	wantClosed(t, r.connect(public+":80"))
	r.logged("512 connections open")
	r.want(do(r.newSandbox(injecting).client(false), "GET", "https://api.test/", ""), 200)
	r.want(raw(first, "GET / HTTP/1.1\nHost: other.test\nX: "+strings.Repeat("x", gateway.MaxHeaderBytes)+"\n\n"), 431)
	_ = first.Close()
	r.eventually("a free slot", func() bool { return do(r.client(false), "GET", "http://other.test/", "").status == 200 })
}
