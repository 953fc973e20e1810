package envd

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"paddock/api/preview"
	"paddock/fleet"
	"paddock/tenants"
	"paddock/tenants/id"
	"paddock/tenants/keys"
)

func (r *rig) host(port uint16) string { return r.config.Previews.Domain().Host(r.sandbox, port) }

// everyRoute lists what the front serves, so that a new route is tested without being named.
func everyRoute() []string {
	f := newFront(Config{})
	paths := []string{"/execute", "/contexts", "/contexts/x/restart"}
	for path := range f.routes {
		paths = append(paths, path)
	}
	return paths
}

func TestATokenOpensOnlyItsSandbox(t *testing.T) {
	r := newRig(t)
	stranger, theirs := r.newTenant("other")
	revoked := r.newKey(keys.Spec{})
	must(r.keys.Revoke(r.Ctx, r.caller, revoked.Key))
	sign := r.config.Signer
	for _, path := range everyRoute() {
		method, port := http.MethodPost, uint16(Port)
		if path == healthPath {
			method = http.MethodGet
		} else if path == "/execute" || strings.HasPrefix(path, "/contexts") {
			port = InterpreterPort
		}
		for _, credential := range [][]string{
			{accessHeader, ""},
			{accessHeader, r.token + "x"},
			{accessHeader, AccessToken(sign, stranger, theirs)},
			{accessHeader, AccessToken(sign, r.caller, id.New[id.Sandbox]())},
			{accessHeader, AccessToken(sign, revoked, r.sandbox)},
			{accessHeader, r.config.Previews.TrafficToken(r.caller, r.sandbox)},
			{accessHeader, "", preview.TrafficHeader, r.config.Previews.TrafficToken(stranger, theirs)},
			{accessHeader, "", preview.TrafficHeader, r.token},
		} {
			r.send(method, path, "{}", append(credential, sandboxHeader, string(r.sandbox))...).is(http.StatusUnauthorized)
			r.send(method, path, "{}", append(credential, "Host", r.host(port), sandboxHeader, string(theirs))...).is(http.StatusUnauthorized)
		}
	}
	r.call(processService+"List", "{}", accessHeader, "", preview.TrafficHeader, r.config.Previews.TrafficToken(r.caller, r.sandbox)).is(http.StatusUnauthorized)
	reader := AccessToken(sign, r.newKey(keys.Spec{Scopes: []tenants.Scope{tenants.SandboxesRead}}), r.sandbox)
	r.call(processService+"List", "{}", accessHeader, reader).is(http.StatusForbidden, "permission_denied")
	r.call("/execute", "{}", accessHeader, reader).is(http.StatusForbidden)
}

func TestAStreamEndsWithItsKey(t *testing.T) {
	r := newRig(t)
	key := r.newKey(keys.Spec{})
	p := r.run("Start", startOf("sleep 600", ""), accessHeader, AccessToken(r.config.Signer, key, r.sandbox))
	must(r.keys.Revoke(r.Ctx, r.caller, key.Key))
	p.ends(`"code":"unauthenticated","message":"the API key has been revoked"`)
}

func TestRouting(t *testing.T) {
	r := newRig(t)
	r.send(http.MethodGet, healthPath, "").is(http.StatusNoContent)
	r.send(http.MethodGet, healthPath, "", "Host", r.host(Port)+":8443").is(http.StatusNoContent)
	r.send(http.MethodGet, healthPath, "", sandboxHeader, string(r.sandbox), portHeader, "49983").is(http.StatusNoContent)
	r.send(http.MethodGet, healthPath, "", portHeader, "3000").is(http.StatusBadRequest, "host name")
	r.send(http.MethodGet, healthPath, "", accessHeader, "").is(passedOn)
	r.send(http.MethodGet, "/v1/sandboxes", "").is(passedOn)
	r.send(http.MethodGet, filesPath, "", "Host", r.host(3000)).is(passedOn)
	r.send(http.MethodGet, "/v1/sandboxes", "", "Host", r.host(Port)).is(http.StatusNotFound)

	allowed := r.send(http.MethodOptions, filesPath, "", accessHeader, "", "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "x-metadata-a").header
	r.Equal(allowed.Get("Access-Control-Allow-Origin")+allowed.Get("Access-Control-Allow-Headers"), "*x-metadata-a")

	for _, state := range []fleet.State{fleet.Suspended, fleet.Deleted} {
		r.fleet.become(state)
		r.send(http.MethodGet, healthPath, "").is(http.StatusBadGateway, `"code":502,"message":"The sandbox was not found`)
		r.send(http.MethodGet, filesPath+"?path=a", "").is(http.StatusBadGateway, "The sandbox was not found")
		r.onPath("Stat", "a").is(http.StatusBadGateway, `"code":"unavailable","message":"The sandbox was not found`)
		r.stream(processService+"Start", startOf("true", "")).until("The sandbox was not found")
	}
}

// signed makes a URL as the SDKs do.
func signed(token, operation, path, user string, expiry int64) string {
	text, query := strings.Join([]string{path, operation, user, token}, ":"), url.Values{pathParam: {path}, userParam: {user}}
	if expiry != 0 {
		text += fmt.Sprint(":", expiry)
		query.Set(expiryParam, fmt.Sprint(expiry))
	}
	sum := sha256.Sum256([]byte(text))
	query.Set(signatureParam, "v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))
	return filesPath + "?" + query.Encode()
}

func TestSignedURLs(t *testing.T) {
	r := newRig(t)
	key, later := r.newKey(keys.Spec{}), time.Now().Add(time.Hour).Unix()
	token := AccessToken(r.config.Signer, key, r.sandbox)
	bare := []string{accessHeader, "", "Host", r.host(Port), "Content-Type", formType}
	read, write := signed(token, "read", "a b+c", "", later), signed(token, "write", "a b+c", "root", 0)
	r.send(http.MethodPost, write, form("elsewhere", "hello"), bare...).is(http.StatusOK, `"~/a b+c"`)
	r.send(http.MethodGet, read, "", bare...).is(http.StatusOK, "hello")

	stranger, theirs := r.newTenant("other")
	for _, address := range []string{
		write,
		strings.Replace(read, "path=a", "path=b", 1),
		strings.Replace(read, "username=", "username=root", 1),
		strings.Replace(read, fmt.Sprint(later), fmt.Sprint(later+1), 1),
		strings.Replace(read, expiryParam, "x", 1),
		signed(AccessToken(r.config.Signer, stranger, theirs), "read", "a b+c", "", 0),
		signed(AccessToken(r.config.Signer, stranger, r.sandbox), "read", "a b+c", "", 0),
		signed(AccessToken(r.config.Signer, r.newKey(keys.Spec{Subject: "someone"}), r.sandbox), "read", "a b+c", "", 0),
		signed(token, "read", "a b+c", "user:write:", 0), // the same text as a write to "a b+c:read:user"
	} {
		r.send(http.MethodGet, address, "", bare...).is(http.StatusUnauthorized, "invalid signature")
	}
	r.send(http.MethodPost, read, form("a", "x"), bare...).is(http.StatusUnauthorized)
	r.call(filesystemService+"Stat"+strings.TrimPrefix(read, filesPath), "{}", accessHeader, "").is(http.StatusUnauthorized)
	r.Equal(r.send(http.MethodGet, signed(token, "read", "a b+c", "", 1), "", bare...).body, `{"code":401,"message":"signature is already expired"}`+"\n")
	r.send(http.MethodGet, read, "", accessHeader, "").is(http.StatusBadRequest, "E2B_SANDBOX_URL")
	must(r.keys.Revoke(r.Ctx, r.caller, key.Key))
	r.send(http.MethodGet, read, "", bare...).is(http.StatusUnauthorized)
}

func TestDevFindsASignedURLsSandbox(t *testing.T) {
	r := newRig(t, func(c *Config) { c.SearchSignatures = true })
	r.newTenant("other")
	r.Put("a", "hello")
	r.send(http.MethodGet, signed(r.token, "read", "a", "", 0), "", accessHeader, "").is(http.StatusOK, "hello")
	r.send(http.MethodGet, signed("guess", "read", "a", "", 0), "", accessHeader, "").is(http.StatusUnauthorized)
}

type toAddress struct {
	*http.Transport
	port uint16
}

func (t toAddress) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.URL.Scheme, request.URL.Host = "http", fmt.Sprint("localhost:", t.port)
	request.Host = request.URL.Host
	return t.Transport.RoundTrip(request)
}

func TestTheInterpreterGetsNoCredentialAndSetsNoHeader(t *testing.T) {
	guest := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := must(io.ReadAll(r.Body))
		w.Header().Set("Set-Cookie", "a=b")
		w.Header().Set("Content-Security-Policy", "default-src *")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Content-Type", "application/x-ndjson")
		fmt.Fprintf(w, "%s %s %s [%s%s]", r.Host, r.URL.Path, body, r.Header.Get(accessHeader), r.Header.Get(preview.TrafficHeader))
	}))
	defer guest.Close()
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "tcp", guest.Listener.Addr().String())
	}}
	r := newRig(t, func(c *Config) {
		c.Transport = func(_ tenants.Caller, _ id.Sandbox, port uint16) http.RoundTripper { return toAddress{transport, port} }
	})
	traffic := r.config.Previews.TrafficToken(r.caller, r.sandbox)
	reply := r.call("/execute", "cell", preview.TrafficHeader, traffic)
	r.Equal(reply.body, "localhost:49999 /execute cell []")
	r.Equal(reply.header.Get("Content-Type")+reply.header.Get("Set-Cookie"), "application/x-ndjson")
	if policies := reply.header.Values("Content-Security-Policy"); len(policies) != 1 || !strings.HasPrefix(policies[0], "sandbox;") {
		t.Errorf("the policies are %q", policies)
	}
	r.call("/contexts", "", accessHeader, "", preview.TrafficHeader, traffic, sandboxHeader, string(r.sandbox)).is(http.StatusOK, "/contexts")
	r.send(http.MethodGet, "/contexts", "", accessHeader, "", preview.TrafficHeader, traffic, "Host", r.host(InterpreterPort)).is(http.StatusOK, "/contexts")
	r.Equal(r.fleet.audited(), "code.run code_context.create")
}
