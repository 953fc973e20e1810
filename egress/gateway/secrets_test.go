package gateway_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"paddock/egress/gateway"
	"paddock/egress/policy"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

func TestASecretThatCannotBeUsedSendsNothing(t *testing.T) {
	r := newRig(t, injecting)
	c := r.client(false)
	for reason, secret := range map[string]gateway.Secret{
		"${secret.token} cannot be read: no such secret": {},
		"has expired":           {Value: token, ExpiresAt: time.Now(), CacheUntil: time.Now().Add(time.Hour)},
		"cannot go in a header": {Value: token + "\r\nX: y"},
	} {
		r.setSecret(secret)
		r.want(do(c, "GET", "https://api.test/", ""), 502, reason)
	}
	for _, hosts := range [][]string{{"other.test", "*.api.test"}, {"not a host"}} {
		r.setSecret(gateway.Secret{Value: token, Hosts: hosts})
		r.want(do(c, "GET", "https://api.test/", ""), 403, "may not be sent to this host")
	}
	for err, reason := range map[error]string{
		fault.New(fault.Unavailable, "sealed", "Vault is sealed"): "Vault is sealed", errors.New("dial 10.1.2.3"): "read: internal error\n",
	} {
		r.locked(func() {
			r.secrets = func(id.Sandbox, policy.SecretRef) (gateway.Secret, error) { return gateway.Secret{}, err }
		})
		r.want(do(c, "GET", "https://api.test/", ""), 502, reason)
	}
	r.setSecret(gateway.Secret{Value: token})
	r.locked(func() { r.beginErr = fault.New(fault.Unavailable, "full", "the spool is full") })
	r.want(do(c, "GET", "https://api.test/", ""), 502, "the spool is full")
	r.wantNothingSent()
	r.want(do(c, "GET", "https://other.test/", ""), 200)
}

func TestInjection(t *testing.T) {
	const profile = `{"allow": [{"host": "api.test", "paths": ["/in"], "inject": {"X-Api-Key": "${secret.token}"}}, {"host": "api.test"},
		{"host": "other.test", "basic_auth": {"username": "git", "password": "${secret.token}"}}]}`
	eachVersion(t, profile, func(t *testing.T, r *rig, c *http.Client) {
		r.handle(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/in" {
				entries := get(r, &r.entries)
				w.Header().Set("Recorded", fmt.Sprint(entries[0].Pending, entries[0].Secrets))
				http.Redirect(w, req, "/out", http.StatusFound)
			}
			_, _ = io.WriteString(w, req.Header.Get("Authorization"))
		})
		got := do(c, "GET", "https://api.test/in?query=1", "", "X-Api-Key", "mine", "X-Api-Key", "too", "X_api_key", "mine")
		r.want(got, 302)
		equal(t, "recorded before it was sent", got.header.Get("Recorded"), "true [token]")
		equal(t, "requests", len(get(r, &r.requests)), 1)
		equal(t, "keys", fmt.Sprint(r.lastRequest().Header["X-Api-Key"], r.lastRequest().Header["X_api_key"]), "["+token+"] []")
		finished := r.logged("http allow api.test")
		equal(t, "completed", fmt.Sprint(finished.ID, finished.Status), fmt.Sprint(get(r, &r.entries)[0].ID, 302))
		r.want(do(c, "GET", "https://api.test/out", ""), 200)
		equal(t, "key after the redirect", r.lastRequest().Header.Get("X-Api-Key"), "")

		got = do(c, "POST", "https://other.test/", "pack", "Authorization", "Basic bWluZTp0b28=")
		user, password, _ := r.lastRequest().BasicAuth()
		equal(t, "credentials", user+" "+password, "git "+token)
		equal(t, "echo", strings.Trim(got.body, "*="), "Basic ")
	})
}

func TestSecretsAreCachedUntilTheyChange(t *testing.T) {
	r := newRig(t, injecting)
	c, later := r.client(false), time.Now().Add(time.Hour)
	sent := func(c *http.Client) string {
		r.want(do(c, "GET", "https://api.test/", ""), 200)
		return strings.TrimPrefix(r.lastRequest().Header.Get("Authorization"), "Bearer ")
	}
	r.setSecret(gateway.Secret{})
	r.want(do(c, "GET", "https://api.test/", ""), 502)
	r.setSecret(gateway.Secret{Value: "uncached"})
	equal(t, "late", sent(c), "uncached")
	r.setSecret(gateway.Secret{Value: token, Hosts: []string{"API.test"}, CacheUntil: later})
	equal(t, "after CacheUntil", sent(c), token)
	r.setSecret(gateway.Secret{Value: "rotated", CacheUntil: later})
	r.Set(gateway.Rules{Policy: compile(injecting)})
	equal(t, "cached", sent(c), token)
	equal(t, "another sandbox", sent(r.newSandbox(injecting).client(false)), "rotated")
	r.Set(gateway.Rules{Policy: compile(injecting), SecretsVersion: 1})
	equal(t, "new version", sent(c), "rotated")
	r.setSecret(gateway.Secret{})
	r.Set(gateway.Rules{Policy: compile(injecting), SecretsVersion: 2})
	r.want(do(c, "GET", "https://api.test/", ""), 502)

	r.Set(gateway.Rules{Policy: compile(`{"allow": [{"host": "other.test"}]}`), SecretsVersion: 2})
	r.handle(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, token+" rotated") })
	equal(t, "old values", do(c, "GET", "http://other.test/", "").body, masked+" *******")
}

func TestEchoesAreScrubbed(t *testing.T) {
	eachVersion(t, injecting, func(t *testing.T, r *rig, c *http.Client) {
		r.handle(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/?t="+token)
			w.Header().Set("Alt-Svc", `h3=":443"`)
			_, _ = io.WriteString(w, strings.Repeat("."+token, 20_000)+base64.StdEncoding.EncodeToString([]byte(token))+token[:5])
		})
		got := do(c, "GET", "https://api.test/", "")
		equal(t, "body", got.body, strings.Repeat("."+masked, 20_000)+strings.Repeat("*", 56)+token[:5])
		equal(t, "headers", got.header.Get("Location")+got.header.Get("Alt-Svc"), "/?t="+masked)

		for _, encoding := range []string{"br", "zstd", "deflate", "gzip, gzip"} {
			r.handle(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Encoding", encoding)
				_, _ = io.WriteString(w, "opaque")
			})
			r.want(do(c, "GET", "https://api.test/", "", "Accept-Encoding", "br, gzip, zstd"), 502, "cannot be checked")
			equal(t, "asked for", r.lastRequest().Header.Get("Accept-Encoding"), "gzip")
		}
	})
}

func TestEventsFlowWhileASplitSecretIsHeld(t *testing.T) {
	for _, zipped := range []bool{false, true} {
		eachVersion(t, injecting, func(t *testing.T, r *rig, c *http.Client) {
			next := make(chan string)
			r.handle(func(w http.ResponseWriter, _ *http.Request) {
				to, flush := io.Writer(w), func() error { return nil }
				if zipped {
					w.Header().Set("Content-Encoding", "gzip")
					z := gzip.NewWriter(w)
					defer z.Close()
					to, flush = z, z.Flush
				}
				for text := "data: 1\n\n"; text != ""; text = <-next {
					_, _ = io.WriteString(to, text)
					_ = flush()
					w.(http.Flusher).Flush()
				}
			})
			response := must(c.Get("https://api.test/")) //nolint:bodyclose // just below
			defer response.Body.Close()
			body := io.Reader(response.Body)
			if zipped {
				body = must(gzip.NewReader(body))
			}
			expect := func(want string) {
				got := make([]byte, len(want))
				must(io.ReadFull(body, got))
				equal(t, "event", string(got), want)
			}
			expect("data: 1\n\n")
			next <- "data: " + token[:20]
			expect("data: ")
			next <- token[20:] + "\n\n"
			expect(masked + "\n\n")
			close(next)
			equal(t, "the rest", len(must(io.ReadAll(body))), 0)
		})
	}
}

func TestRangesCannotCutASecretUp(t *testing.T) {
	eachVersion(t, injecting, func(t *testing.T, r *rig, c *http.Client) {
		pad := strings.Repeat("0123456789", 20)
		want := pad + masked + pad
		r.handle(func(w http.ResponseWriter, req *http.Request) {
			http.ServeContent(w, req, "", time.Time{}, strings.NewReader(pad+token+pad))
		})
		ask := func(spec string) result { return do(c, "GET", "https://api.test/", "", "Range", "bytes="+spec) }
		for i := 0; i < len(want); i += 13 {
			end := min(i+13, len(want))
			got := ask(fmt.Sprint(i, "-", i+12))
			equal(t, "part", got.header.Get("Content-Range")+got.body, fmt.Sprint("bytes ", i, "-", end-1, "/", len(want), want[i:end]))
		}
		equal(t, "to the end", ask("210-").body, want[210:])
		equal(t, "from the end", ask("-210").body, want[len(want)-210:])
		equal(t, "several", ask("200-210,211-250").body, want)
		r.want(ask(fmt.Sprint(len(want), "-")), 416)

		r.handle(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Range", "bytes 200-204/442")
			w.WriteHeader(http.StatusPartialContent)
			_, _ = io.WriteString(w, token[:5])
		})
		r.want(ask("200-204"), 502)
		r.want(do(c, "GET", "https://api.test/", "", "X-Ms-Range", "bytes=200-204"), 502)
	})
}

func TestAMalformedEchoIsNotQuoted(t *testing.T) {
	r := newRig(t, injecting)
	r.serveTCP(443, func(plain net.Conn) {
		conn := tls.Server(plain, originTLS())
		if req, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			_, _ = io.WriteString(conn, req.Header.Get("Authorization")+"\r\n\r\n")
		}
	})
	r.want(do(r.client(false), "GET", "https://api.test/", ""), 502, "malformed")
}

func TestWebSocket(t *testing.T) {
	for profile, secret := range map[string]string{injecting: masked, `{"allow": [{"host": "api.test"}]}`: token} {
		r := newRig(t, profile)
		ctx := t.Context()
		r.handle(func(w http.ResponseWriter, req *http.Request) {
			ws := must(websocket.Accept(w, req, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover}))
			ws.SetReadLimit(-1)
			for {
				kind, message, err := ws.Read(ctx)
				if err != nil {
					return
				}
				fragments := must(ws.Writer(ctx, kind))
				for _, part := range [][]byte{message, []byte(token[:9]), []byte(token[9:] + token[:3])} {
					_, _ = fragments.Write(part)
				}
				_ = fragments.Close()
			}
		})
		options := &websocket.DialOptions{HTTPClient: r.client(false), CompressionMode: websocket.CompressionContextTakeover}
		ws, _, err := websocket.Dial(ctx, "wss://api.test/", options) //nolint:bodyclose // the library does
		must(ws, err).SetReadLimit(-1)
		for _, size := range []int{0, 200, 300_000} {
			message := bytes.Repeat([]byte("x"), size)
			equal(t, "write", ws.Write(ctx, websocket.MessageText, message), nil)
			_, echo, err := ws.Read(ctx)
			equal(t, "echo", string(must(echo, err)), string(message)+secret+token[:3])
		}
		r.Set(gateway.Rules{Policy: compile(`{"allow": [{"host": "api.test", "methods": ["GET"]}]}`)})
		_, _, err = ws.Read(ctx)
		equal(t, "closed", err != nil, true)
		equal(t, "status", r.logged("http allow api.test").Status, 101)
		r.want(raw(r.connectTLS("api.test"), "GET / HTTP/1.1\nHost: api.test\nConnection: Upgrade\nUpgrade: websocket\n\n"), 403, "as a POST")
	}
}
