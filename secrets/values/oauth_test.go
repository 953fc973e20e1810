package values_test

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"paddock/egress/dial"
	"paddock/secrets"
	"paddock/secrets/values"
	"paddock/tenants/fault"
)

// provider is a token endpoint that rotates its refresh token, and refuses a spent one.
type provider struct {
	mu       sync.Mutex
	calls    int
	rotated  int
	lifetime string                                                   // expires_in, as JSON
	instead  func(w http.ResponseWriter, r *http.Request) (done bool) // runs first
}

const instant = "0.000001"

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.calls++; p.instead != nil && p.instead(w, r) {
		return
	}
	client, secret, basic := r.BasicAuth()
	known := basic && client == "app" && secret == "canary%2B" || r.PostFormValue("client_id") == "app" && r.PostFormValue("client_secret") == "canary+"
	if !known || r.PostFormValue("grant_type") != "refresh_token" || r.PostFormValue("refresh_token") != fmt.Sprint("canary", p.rotated) {
		http.Error(w, `{"error":"invalid_grant","error_description":"canary"}`, http.StatusBadRequest)
		return
	}
	p.rotated++
	fmt.Fprintf(w, `{"access_token":"access%d","refresh_token":"canary%[1]d","expires_in":%s}`, p.rotated, p.lifetime)
}

func (p *provider) set(lifetime string, instead func(http.ResponseWriter, *http.Request) bool) (calls int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lifetime, p.instead = lifetime, instead
	return p.calls
}

func setUpOAuth(t *testing.T, lifetime string, secretInBody bool) (*fixture, *provider) {
	f, p := setUp(t), &provider{lifetime: lifetime}
	server := httptest.NewTLSServer(p)
	t.Cleanup(server.Close)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	f.config.Client = dial.New(dial.Config{Roots: roots, AllowPrivate: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}).HTTPClient()
	f.Service = values.New(f.config)
	must(f.Put(t.Context(), f.admin, "token", values.Spec{OAuth: &values.OAuth{
		TokenURL: server.URL + "/token?canary", ClientID: "app", ClientSecret: values.NewValue("canary+"),
		RefreshToken: values.NewValue("canary0"), SecretInBody: secretInBody,
	}}))
	return f, p
}

func TestManyServersRefreshOnce(t *testing.T) {
	f, p := setUpOAuth(t, `"200"`, false)
	var wg sync.WaitGroup
	for range 4 {
		server := values.New(f.config)
		for range 4 {
			wg.Go(func() {
				got, err := server.Resolve(t.Context(), values.Holder{Tenant: f.admin.Tenant}, "token", false)
				if err != nil || got.Value.Reveal() != "access1" || time.Until(got.CacheUntil) > 140*time.Second {
					t.Errorf("got %q until %s, %v", got.Value.Reveal(), got.CacheUntil, err)
				}
			})
		}
	}
	wg.Wait()
	if calls := p.set("", nil); calls != 1 {
		t.Errorf("the provider was called %d times", calls)
	}
}

func TestARotatedTokenOutlivesAFailingStoreAndItsServer(t *testing.T) {
	f, _ := setUpOAuth(t, instant, true)
	f.store.fail("put")
	f.expectGets(values.Holder{}, "access1")
	if dump := f.dump(); strings.Contains(dump, "canary") || strings.Contains(dump, "access1") {
		t.Errorf("the database holds a token in the clear: %s", dump)
	}
	f.Close()
	f.Service = values.New(f.config)
	f.expectGets(values.Holder{}, "secret_store_unavailable")
	f.store.heal()
	f.expectGets(values.Holder{}, "access2")
	f.expectGets(values.Holder{}, "access3")
	if parked := f.text("SELECT count(parked)::text FROM secret_values"); parked != "0" {
		t.Error("a token is still parked")
	}
}

func TestARotatedTokenOutlivesItsCaller(t *testing.T) {
	f, p := setUpOAuth(t, instant, false)
	ctx, hangUp := context.WithCancel(t.Context())
	p.set(instant, func(http.ResponseWriter, *http.Request) bool { hangUp(); return false })
	_, _ = f.Resolve(ctx, values.Holder{Tenant: f.admin.Tenant}, "token", false) // ends with either outcome
	f.Close()
	f.expectGets(values.Holder{}, "oauth_refresh_failed")
	f.Service = values.New(f.config)
	f.expectGets(values.Holder{}, "access2")
}

func TestFailedRefreshesAreExplainedAndNotHammered(t *testing.T) {
	f, p := setUpOAuth(t, instant, false)
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{400, `{"error":"invalid_grant","error_description":"canary"}`, "with invalid_grant"},
		{200, `{"error":"bad_refresh_token"}`, "with bad_refresh_token"},
		{503, `{"error":"canary"}`, "answered 503"},
		{307, "", "answered 307"},
		{200, "<html>canary", "answered 200"},
		{200, `{"refresh_token":"canary7"}`, "no usable access token"},
	} {
		f.endHolds()
		before := p.set(instant, func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("Location", "/elsewhere")
			http.Error(w, c.body, c.status)
			p.rotated = 7
			return true
		})
		for range 2 {
			_, err := f.Resolve(t.Context(), values.Holder{Tenant: f.admin.Tenant}, "token", false)
			if err == nil || !strings.Contains(fault.From(err).Message, c.want) || strings.Contains(err.Error(), "canary") {
				t.Errorf("got %v, want %q", err, c.want)
			}
			f.exec("UPDATE secret_values SET held_until = now() + interval '1 hour' WHERE refresh_failure IS NOT NULL")
		}
		if calls := p.set(instant, nil) - before; calls != 1 {
			t.Errorf("%s: the provider was called %d times", c.want, calls)
		}
	}
	f.endHolds()
	f.expectGets(values.Holder{}, "access8") // with the token from the last, useless reply
}

func TestAnAccessTokenServesUntilItExpiresWhenItsRefreshFails(t *testing.T) {
	f, p := setUpOAuth(t, "3600", false)
	f.expectGets(values.Holder{}, "access1")
	p.set("", func(w http.ResponseWriter, _ *http.Request) bool { w.WriteHeader(http.StatusBadGateway); return true })
	path := secrets.Path(f.text("SELECT 'tenants/' || tenant_id || '/values/' || id FROM secret_values"))
	for _, c := range []struct{ passed, want string }{{"refresh_at", "access1"}, {"good_until", "oauth_refresh_failed"}} {
		field := `"` + c.passed + `":"`
		check(f.store.Put(t.Context(), path, bytes.Replace(must(f.store.Get(t.Context(), path)), []byte(field+"2"), []byte(field+"1"), 1)))
		f.expectGets(values.Holder{}, c.want)
	}
	if p.set("", nil) < 2 {
		t.Error("no refresh was tried")
	}
}

func TestTheGuardedClientKeepsARefreshFromAPrivateAddress(t *testing.T) {
	f, _ := setUpOAuth(t, instant, false)
	f.config.Client = dial.New(dial.Config{Dial: func(_ context.Context, _, address string) (net.Conn, error) {
		t.Errorf("dialled %s", address)
		return nil, net.ErrClosed
	}}).HTTPClient()
	_, err := values.New(f.config).Resolve(t.Context(), values.Holder{Tenant: f.admin.Tenant}, "token", false)
	if f.expect("Resolve", err, "oauth_refresh_failed"); strings.Contains(fmt.Sprint(err), "canary") {
		t.Errorf("the error quotes the URL: %v", err)
	}
}
