package gateway_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"paddock/egress/gateway"
)

func TestEveryRequestMustAgreeWithTheServerName(t *testing.T) {
	r := newRig(t, injecting)
	for text, status := range map[string]int{
		"GET / HTTP/1.1\nHost: evil.test\n\n":                              403,
		"GET / HTTP/1.1\nHost: other.test\n\n":                             403,
		"GET / HTTP/1.1\nHost: api.test:8443\n\n":                          403,
		"GET / HTTP/1.1\nHost: api.test@evil.test\n\n":                     403,
		"GET / HTTP/1.1\nHost: api。test\n\n":                               403,
		"GET / HTTP/1.0\n\n":                                               403,
		"GET https://other.test/ HTTP/1.1\nHost: api.test\n\n":             403,
		"GET https://api.test/ HTTP/1.1\nHost: other.test\n\n":             403,
		"CONNECT api.test:443 HTTP/1.1\nHost: api.test:443\n\n":            403,
		"TRACE / HTTP/1.1\nHost: api.test\n\n":                             403,
		"trace / HTTP/1.1\nHost: api.test\n\n":                             403,
		"GET / HTTP/1.1\nHost: api.test\nHost: api.test\n\n":               400,
		"GET / HTTP/1.1\nHost: api.test\nHost : evil.test\n\n":             400,
		"GET https://u@api.test/ HTTP/1.1\nHost: api.test\n\n":             400,
		"GET api.test:x HTTP/1.1\nHost: api.test\n\n":                      400,
		"OPTIONS * HTTP/1.1\nHost: api.test\n\n":                           400,
		"POST / HTTP/1.1\nHost: api.test\nTransfer-Encoding: x\n\n":        400,
		"PUT / HTTP/1.1\nHost: api.test\nContent-Length: 1, 2\n\n":         400,
		"GET / HTTP/1.1\nHost: api.test\nX: a\rHost: evil.test\n\n":        400,
		"GET / HTTP/1.1\nHost: api.test\n evil.test\nAccept: anything\n\n": 403,
	} {
		conn := r.connectTLS("api.test")
		r.want(raw(conn, "GET /first HTTP/1.1\nHost: api.test\n\n"), 200)
		equal(t, text, raw(conn, text).status, status)
		equal(t, "last at the origin", r.lastRequest().URL.Path, "/first")
	}
	h2 := r.client(true)
	r.want(do(h2, "GET", "https://api.test/first", ""), 200)
	r.want(do(h2, "GET", "https://api.test/", "", "Host", "other.test"), 403, "agree")
	equal(t, "protocol", r.lastRequest().Proto+r.lastRequest().URL.Path, "HTTP/2.0/first")

	r.want(raw(r.connectTLS("api.test"), "GET https://API.test.:443/a HTTP/1.1\nHost: Api.Test\n\n"), 200)
	equal(t, "as sent", r.lastRequest().Host+" "+r.lastRequest().RequestURI, "api.test:443 /a")
}

func TestHeadersThatRerouteAreStripped(t *testing.T) {
	r := newRig(t, injecting)
	r.want(raw(r.connectTLS("other.test"), "GET / HTTP/1.1\nHost: other.test\nX-Forwarded-Host: evil.test\nForwarded: host=evil.test\n"+
		"X_Original_URL: /admin\nX-HTTP-Method-Override: DELETE\nConnection: Upgrade\nUpgrade: h2c\nHTTP2-Settings: AA\nAccept: */*\n\n"), 200)
	equal(t, "headers", fmt.Sprint(r.lastRequest().Header), "map[Accept:[*/*] Accept-Encoding:[identity]]")
}

func TestASecondRequestCannotHideInABody(t *testing.T) {
	r := newRig(t, `{"allow": [{"host": "api.test", "paths": ["/ok"]}]}`)
	r.handle(func(_ http.ResponseWriter, req *http.Request) { _, _ = io.Copy(io.Discard, req.Body) })
	conn := r.connectTLS("api.test")
	must(io.WriteString(conn, "POST /ok HTTP/1.1\r\nHost: api.test\r\nContent-Length: 44\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"+
		"GET /admin HTTP/1.1\r\nHost: api.test\r\n\r\n"))
	replies := bufio.NewReader(conn)
	r.want(read(http.ReadResponse(replies, nil)), 200)
	r.want(read(http.ReadResponse(replies, nil)), 403)
	equal(t, "requests at the origin", len(get(r, &r.requests)), 1)
}

func TestWhatWasCheckedIsWhatIsSent(t *testing.T) {
	r := newRig(t, `{"allow": [{"host": "api.test", "paths": ["/repos/acme/"], "methods": ["GET"]}, {"host": "other.test"}]}`)
	for _, path := range []string{
		"/repos/acme/../x", "/repos/acme/%2e%2E/x", "/repos/acme/..%2fx", "/repos/acme//x", "//repos/acme", "/repos/acme/%252e%252e/x",
		`/repos/acme/..\x`, "/repos/acme/..;/x", "/repos/acme/%00", "/repos/acmeevil", "/repos%2facme/x", "/x?/repos/acme/",
	} {
		equal(t, path, raw(r.connectTLS("api.test"), "GET "+path+" HTTP/1.1\nHost: api.test\n\n").status, 403)
	}
	r.want(do(r.client(false), "GET", "https://api.test/repos/acme", "an upload"), 403, "as a POST")
	r.wantNothingSent()
	for host, path := range map[string]string{"api.test": "/repos/acme/@scope%2fname?query=%zz;a", "other.test": "//debian/./Packages?"} {
		r.want(raw(r.connectTLS(host), "GET "+path+" HTTP/1.1\nHost: "+host+"\n\n"), 200)
		equal(t, "as sent", r.lastRequest().RequestURI, path)
	}
}

func TestBodiesAndTrailers(t *testing.T) {
	eachVersion(t, injecting, func(t *testing.T, r *rig, c *http.Client) {
		r.handle(func(w http.ResponseWriter, req *http.Request) {
			body := must(io.ReadAll(req.Body))
			w.Header().Set("Trailer", "Checksum")
			_, _ = w.Write(body)
			w.Header().Set("Checksum", "sum "+token)
		})
		body := strings.Repeat("0123456789", 300_000)
		for _, from := range []io.Reader{strings.NewReader(body), io.MultiReader(strings.NewReader(body))} {
			request := must(http.NewRequest(http.MethodPut, "https://api.test/", from))
			request.Header.Set("Expect", "100-continue")
			response := must(c.Do(request)) //nolint:bodyclose // read does
			equal(t, "echo", read(response, nil).body, body)
			equal(t, "trailer", response.Trailer.Get("Checksum"), "sum "+masked)
		}
		e := r.logged("http allow api.test")
		equal(t, "entry", fmt.Sprint(e.Method, e.Status, e.BytesSent, e.BytesReceived, e.Secrets), "PUT200 3000000 3000000 [token]")

		r.handle(func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Content-Length", "12")
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(map[string]int{"HEAD": 200, "GET": 304, "DELETE": 204}[req.Method])
		})
		equal(t, "length", do(c, "HEAD", "https://api.test/", "").header.Get("Content-Length"), "12")
		r.want(do(c, "GET", "https://api.test/", ""), 304)
		r.want(do(c, "DELETE", "https://api.test/", ""), 204)
		equal(t, "connections to the origin", r.accepted.Load(), 1)
	})
}

func TestACutReplyLooksCut(t *testing.T) {
	eachVersion(t, injecting, func(_ *testing.T, r *rig, c *http.Client) {
		r.handle(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "half")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		})
		r.want(do(c, "GET", "https://api.test/", ""), 0)
	})
}

func TestOriginsAreVerifiedAndNotShared(t *testing.T) {
	r := newRig(t, `{"allow": [{"host": "*.test", "ports": [443, 80, 81], "inject": {"Authorization": "${secret.token}"}}]}`)
	c := r.client(false)
	r.want(do(c, "GET", "https://uncertified.test/", ""), 502, "certificate is for another name")
	r.want(do(c, "GET", "https://api.test:80/", ""), 502, "does not speak TLS")
	r.want(do(c, "GET", "https://api.test:81/", ""), 502, "refused the connection")
	r.want(do(c, "GET", "http://api.test/", ""), 403, "use https")
	r.wantNothingSent()
	r.want(do(c, "GET", "https://api.test/", ""), 200)
	r.logged("http allow api.test:443")
	first := r.lastRequest().RemoteAddr
	r.want(do(r.newSandbox(injecting).client(false), "GET", "https://api.test/", ""), 200)
	equal(t, "another sandbox has the same connection", r.lastRequest().RemoteAddr == first, false)
	r.want(do(r.client(false), "GET", "https://api.test/", ""), 200)
	equal(t, "the same sandbox's connection", r.lastRequest().RemoteAddr, first)
}

func TestAKeptConnectionThatDiedIsReplaced(t *testing.T) {
	r := newRig(t, injecting)
	r.serveTCP(80, func(conn net.Conn) {
		requests := bufio.NewReader(conn)
		if _, err := http.ReadRequest(requests); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			_, _ = http.ReadRequest(requests)
		}
	})
	c := r.client(false)
	for range 3 {
		r.want(do(c, "GET", "http://other.test/", ""), 200)
	}
	r.want(do(c, "POST", "http://other.test/", ""), 502) // it might have been acted on
}

func TestStreamsEndWithTheGuestOrTheRules(t *testing.T) {
	eachVersion(t, injecting, func(t *testing.T, r *rig, c *http.Client) {
		ended := make(chan struct{}, 1)
		r.handle(func(w http.ResponseWriter, req *http.Request) {
			w.(http.Flusher).Flush()
			<-req.Context().Done()
			ended <- struct{}{}
		})
		for _, end := range []func(leave func()){
			func(leave func()) { leave() },
			func(func()) {
				r.Set(gateway.Rules{Policy: compile(`{"allow": [{"host": "api.test", "paths": ["/other"]}]}`)})
			},
			func(func()) {
				r.setSecret(gateway.Secret{})
				r.Set(gateway.Rules{Policy: compile(injecting), SecretsVersion: 1})
			},
			func(func()) { r.Close() },
		} {
			r.setSecret(gateway.Secret{Value: token})
			r.Set(gateway.Rules{Policy: compile(injecting)})
			ctx, leave := context.WithCancel(t.Context())
			response := must(c.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test/events", nil)))) //nolint:bodyclose // below
			end(leave)
			wantClosed(t, response.Body)
			<-ended
			leave()
			_ = response.Body.Close()
		}
	})
}

func TestRequestsAreLimited(t *testing.T) {
	r := newRig(t, injecting)
	release := make(chan struct{})
	r.handle(func(http.ResponseWriter, *http.Request) { <-release })
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer close(release)
	c := r.client(true)
	for n := range gateway.MaxRequests {
		waiting.Go(func() { do(c, "GET", "https://api.test/", "") })
		if n%32 == 0 || n == gateway.MaxRequests-1 {
			r.eventually("the requests", func() bool { return len(get(r, &r.requests)) == n+1 })
		}
	}
	r.want(do(r.client(false), "GET", "https://api.test/", ""), 429, "512 requests")
}
