package console_test

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/miekg/dns"
	"golang.org/x/oauth2"

	"paddock/e2e/browser"
	"paddock/infra/roles"
)

const clientID, clientSecret = "paddock", "a-secret-of-the-client"

// outside is what a server may reach on its tenants' behalf: a DNS server, and TLS servers on loopback.
type outside struct {
	resolver, caFile string
	records          sync.Map // a name to its TXT value
}

func newOutside(t *testing.T) *outside {
	conn, sample := must(net.ListenPacket("udp4", "127.0.0.1:0")), httptest.NewTLSServer(nil)
	defer sample.Close()
	o := &outside{resolver: conn.LocalAddr().String(), caFile: filepath.Join(t.TempDir(), "ca.pem")}
	if err := os.WriteFile(o.caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: sample.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { //nolint:errcheck // it ends with conn
		answer, name := new(dns.Msg).SetRcode(query, dns.RcodeNameError), query.Question[0].Name
		if value, found := o.records.Load(strings.TrimSuffix(name, ".")); found {
			answer.Rcode, answer.Answer = dns.RcodeSuccess, []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeTXT, Class: dns.ClassINET}, Txt: []string{value.(string)}}}
		}
		_ = w.WriteMsg(answer)
	}))
	return o
}

func (o *outside) allow(options *roles.ServerOptions) {
	options.Network = roles.NetworkOptions{AllowPrivate: []string{"127.0.0.1"}, Resolver: o.resolver, CAFile: o.caFile}
}

// realProvider runs npm's oidc-provider behind TLS, and returns its issuer.
func realProvider(t *testing.T, redirectURI string) string {
	front := httptest.NewUnstartedServer(nil)
	issuer := "https://" + front.Listener.Addr().String()
	node := exec.CommandContext(t.Context(), "node", "testdata/provider.mjs", browser.Modules(t), issuer, clientID, clientSecret, redirectURI)
	var complaints transcript
	node.Stderr = &complaints
	must(node.StdinPipe()) // whose end stops it
	output := bufio.NewScanner(must(node.StdoutPipe()))
	if err := node.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Wait() })
	for !strings.HasPrefix(output.Text(), "http://") {
		if !output.Scan() {
			t.Fatalf("the provider did not start: %s", &complaints)
		}
	}
	back := must(url.Parse(output.Text()))
	front.Config.Handler = &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(back)
		r.SetXForwarded()
	}}
	front.StartTLS()
	t.Cleanup(front.Close)
	return issuer
}

type claims map[string]any

// liar is a provider that signs whatever it is told to.
type liar struct {
	issuer string
	key    *ecdsa.PrivateKey
	grants sync.Map // a code to its grant
}

type grant struct{ token, challenge string }

func newLiar(t *testing.T) *liar {
	l := &liar{key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	discovery := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: l.key.Public(), KeyID: "k", Algorithm: oidc.ES256}}, Algorithms: []string{oidc.ES256}}
	mux := http.NewServeMux()
	mux.Handle("/", discovery)
	mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, secret, _ := r.BasicAuth()
		found, _ := l.grants.LoadAndDelete(r.FormValue("code"))
		if g, ok := found.(grant); ok && secret == clientSecret && g.challenge == oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) {
			_ = json.NewEncoder(w).Encode(claims{"access_token": "a", "token_type": "Bearer", "id_token": g.token})
			return
		}
		w.WriteHeader(http.StatusBadRequest)
		_ = json.NewEncoder(w).Encode(claims{"error": "invalid_grant", "error_description": "you sent " + r.FormValue("client_secret")})
	})
	server := httptest.NewTLSServer(mux)
	t.Cleanup(server.Close)
	l.issuer = server.URL
	discovery.SetIssuer(l.issuer)
	return l
}

// answer takes the page that sends a browser to the provider, and returns where the provider sends it back.
func (l *liar) answer(leaving reply, email string, changes claims) string {
	leaving.t.Helper()
	address, found := strings.CutPrefix(leaving.header.Get("Refresh"), "0; url=")
	if !found || !strings.HasPrefix(address, l.issuer) {
		leaving.t.Fatalf("want to leave for the provider, but %s", leaving)
	}
	asked, code := must(url.Parse(address)).Query(), rand.Text()
	said := claims{"iss": l.issuer, "aud": clientID, "sub": "user " + email, "email": email, "nonce": asked.Get("nonce"), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(said, changes)
	l.grants.Store(code, grant{oidctest.SignIDToken(l.key, "k", oidc.ES256, string(must(json.Marshal(said)))), asked.Get("code_challenge")})
	return asked.Get("redirect_uri") + "?" + url.Values{"code": {code}, "state": {asked.Get("state")}}.Encode()
}

var recordValue = regexp.MustCompile(`paddock-verification=\w+`)

// setUp gives an admin's team a provider that has passed its test, and a proven domain.
func (o *outside) setUp(admin *visitor, domain string) *liar {
	admin.t.Helper()
	l := newLiar(admin.t)
	admin.post(admin.team+"/sso/provider", "issuer", l.issuer, "client_id", clientID, "client_secret", clientSecret).leads(admin.team + "/sso")
	admin.get(l.answer(admin.post(admin.team+"/sso/test"), admin.email, nil)).says(200, "The test passed")
	admin.post(admin.team+"/sso/domains", "domain", domain).leads(admin.team + "/sso")
	o.records.Store("_paddock."+domain, recordValue.FindString(admin.get(admin.team+"/sso").body))
	admin.post(admin.team+"/sso/domains/prove", "domain", domain).leads(admin.team + "/sso")
	return l
}

// signIn takes a new browser through the provider of another visitor's team.
func (l *liar) signIn(of *visitor, email string, changes claims) (*visitor, reply) {
	of.t.Helper()
	v := of.visitor()
	v.email, v.team = email, of.team
	return v, v.get(l.answer(v.post("/console/sso/"+of.teamID()), email, changes))
}
