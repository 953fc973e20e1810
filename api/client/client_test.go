package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"paddock/api/wire"
)

const testKey = "pdk_test"

// seen is a request as the server got it.
type seen struct {
	line   string // method and target
	header http.Header
	body   string
}

// script answers each request with its next step, and repeats the last.
type script struct {
	steps       []http.HandlerFunc
	connections atomic.Int32
	mu          sync.Mutex
	seen        []seen
}

func (s *script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	step := s.steps[min(len(s.seen), len(s.steps)-1)]
	s.seen = append(s.seen, seen{r.Method + " " + r.RequestURI, r.Header, string(body)})
	s.mu.Unlock()
	step(w, r)
}

func (s *script) each(part func(seen) string) (all []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, request := range s.seen {
		all = append(all, part(request))
	}
	return all
}

func (s *script) lines() []string { return s.each(func(r seen) string { return r.line }) }

func (s *script) headers(name string) []string {
	return s.each(func(r seen) string { return r.header.Get(name) })
}

func scripted(t *testing.T, steps ...http.HandlerFunc) (*Client, *script) {
	s := &script{steps: steps}
	server := httptest.NewUnstartedServer(s)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	server.Start()
	return connect(t, server), s
}

func connect(t *testing.T, server *httptest.Server) *Client {
	t.Helper()
	t.Cleanup(server.Close)
	c, err := New(server.URL+"/", testKey)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func ok(body string) http.HandlerFunc { return answer(http.StatusOK, body) }

func refuse(status int, code string, retryable bool) http.HandlerFunc {
	return answer(status, fmt.Sprintf(`{"detail":"no","code":%q,"retryable":%t}`, code, retryable))
}

// cutAfter breaks the connection after the start of a reply, or before any.
func cutAfter(start string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if start != "" {
			fmt.Fprint(w, start)
			w.(http.Flusher).Flush()
		}
		panic(http.ErrAbortHandler)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func isCut(err error) bool {
	_, cut := errors.AsType[*ConnectionError](err)
	return cut
}

const succeeded = `{"id":"op1","state":"succeeded","sandbox_id":"sb1"}`

func TestNewRefusesBadSettings(t *testing.T) {
	for _, url := range []string{"", "localhost:7480", "ftp://h", "http://", "http://u:secret@h", "http://h?x", "http://h#x"} {
		if _, err := New(url, testKey); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("URL %q: %v", url, err)
		}
	}
	for _, key := range []string{"", "secret b", "secret\r\nX: y"} {
		if _, err := New("http://127.0.0.1", key); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("key %q: %v", key, err)
		}
	}
}

func TestAPostIsRepeatedWithOneKeyAndBody(t *testing.T) {
	c, s := scripted(t, cutAfter(""), refuse(503, "no_worker", true), answer(502, "<html>"), cutAfter(`{"id":`), ok(succeeded))
	op, err := c.Create(t.Context(), wire.CreateSandbox{Template: "<t>"})
	must(t, err)
	equal(t, *op.SandboxID, "sb1")
	key := s.headers("Idempotency-Key")[0]
	for _, got := range s.each(func(r seen) string { return r.header.Get("Idempotency-Key") + r.header.Get("Authorization") + r.body }) {
		equal(t, got, key+"Bearer pdk_test"+`{"template":"<t>"}`+"\n")
	}
	_, err = c.Create(t.Context(), wire.CreateSandbox{})
	must(t, err)
	if keys := s.headers("Idempotency-Key"); len(keys) != 6 || key == "" || keys[5] == key {
		t.Errorf("keys: %q", keys)
	}
}

func TestWhichFailuresAreRepeated(t *testing.T) {
	withHeader := func(name, value string, next http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) { w.Header().Set(name, value); next(w, r) }
	}
	for name, test := range map[string]struct {
		first http.HandlerFunc
		code  string // "" if the second attempt is made
	}{
		"busy":              {refuse(409, "sandbox_busy", true), ""},
		"asked to wait":     {withHeader("Retry-After", "1", refuse(503, "down", true)), ""},
		"beyond the window": {withHeader("Retry-After", "3600", refuse(503, "down", true)), "down"},
		"quota":             {withHeader("Retry-After", "1", refuse(429, "too_many", true)), "too_many"},
		"invalid":           {refuse(400, "invalid_request", false), "invalid_request"},
		"another service":   {answer(404, "<html>"), CodeUnexpectedResponse},
		"redirect":          {withHeader("Location", "/elsewhere", answer(302, "")), CodeUnexpectedResponse},
		"failed operation":  {ok(`{"id":"op1","state":"failed","error":{"code":"no_answer","retryable":true}}`), "no_answer"},
	} {
		t.Run(name, func(t *testing.T) {
			c, s := scripted(t, test.first, ok(succeeded))
			_, err := c.Pause(t.Context(), "sb1")
			if test.code == "" {
				must(t, err)
				equal(t, len(s.lines()), 2)
			} else if !HasCode(err, test.code) || len(s.lines()) != 1 {
				t.Errorf("got %v after %q", err, s.lines())
			}
		})
	}
}

func TestRetriesEnd(t *testing.T) {
	c, s := scripted(t, refuse(503, "down", true))
	c.retryWindow = 200 * time.Millisecond
	if _, err := c.Sandbox(t.Context(), "sb1"); !HasCode(err, "down") {
		t.Errorf("got %v after %d attempts", err, len(s.lines()))
	}
}

func TestWithoutRetries(t *testing.T) {
	c, s := scripted(t, refuse(503, "down", true), ok(succeeded))
	WithoutRetries()(c)
	if _, err := c.Pause(t.Context(), "sb1"); !HasCode(err, "down") {
		t.Errorf("got %v", err)
	}
	equal(t, s.headers("Idempotency-Key"), []string{""})
}

func TestARefusedConnectionIsRetriedOnlyOnceTheServerWasReached(t *testing.T) {
	server := httptest.NewServer(ok(`{}`))
	c := connect(t, server)
	var refusals atomic.Int32
	WithHTTPClient(&http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if refusals.Add(-1) >= 0 {
				return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}})(c)
	refusals.Store(1)
	if _, err := c.Sandbox(t.Context(), "sb1"); !isCut(err) || !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("got %v", err)
	}
	for _, n := range []int32{0, 2} {
		refusals.Store(n)
		_, err := c.Sandbox(t.Context(), "sb1")
		must(t, err)
	}
}

func TestAnOperationIsPolledToItsEnd(t *testing.T) {
	running := answer(202, `{"id":"op1","state":"running"}`)
	c, s := scripted(t, running, running, ok(succeeded))
	op, err := c.Suspend(t.Context(), "sb1")
	must(t, err)
	equal(t, op.Result, &wire.OperationResult{})
	equal(t, s.lines(), []string{"POST /v1/sandboxes/sb1/suspend", "GET /v1/operations/op1", "GET /v1/operations/op1"})
	equal(t, s.headers("Prefer"), []string{preferWait, preferWait, preferWait})
	equal(t, s.connections.Load(), 1)
}

func TestRepliesThatAreNotPaddocks(t *testing.T) {
	for _, body := range []string{"<html>", "{}", `{"id":"op1","state":"failed"}`} {
		c, s := scripted(t, ok(body))
		if _, err := c.Pause(t.Context(), "sb1"); err == nil || len(s.lines()) != 1 {
			t.Errorf("%s: got %v after %q", body, err, s.lines())
		}
	}
}

func TestTextStaysText(t *testing.T) {
	c, s := scripted(t, ok(succeeded))
	ctx := t.Context()
	for _, subject := range []string{"a/b?c#d e%", ".."} {
		_, err := c.EraseSubject(ctx, subject)
		must(t, err)
	}
	must(t, c.Files("sb1", "r&t").RemoveAll(ctx, "a b&user=root+"))
	_, err := Collect(c.Sandboxes(ctx, SandboxFilter{Labels: map[string]string{"k": "a=b&c"}}))
	must(t, err)
	if _, err := c.Delete(ctx, ""); err == nil {
		t.Error("an empty ID was accepted")
	}
	if _, err := c.Start(ctx, "sb1", wire.StartProcess{Argv: []string{"rm", "\xff"}}); err == nil {
		t.Error("an argument that JSON would change was accepted")
	}
	equal(t, s.lines(), []string{
		"DELETE /v1/subjects/a%2Fb%3Fc%23d%20e%25",
		"DELETE /v1/subjects/%2E%2E",
		"DELETE /v1/sandboxes/sb1/files?path=a+b%26user%3Droot%2B&recursive=true&user=r%26t",
		"GET /v1/sandboxes?label=k%3Da%3Db%26c",
	})
}

func TestListsFollowCursorsAndCanBeRangedAgain(t *testing.T) {
	first, last := ok(`{"items":[{"seq":4}],"next_cursor":"4"}`), ok(`{"items":[{"seq":5}],"next_cursor":null}`)
	c, s := scripted(t, first, last, first, refuse(403, "missing_scope", false))
	entries := c.Audit(t.Context(), AuditFilter{After: 3})
	all, err := Collect(entries)
	must(t, err)
	equal(t, all, []wire.AuditEntry{{Seq: 4}, {Seq: 5}})
	if all, err = Collect(entries); len(all) != 1 || !HasCode(err, "missing_scope") {
		t.Errorf("got %v, %v", all, err)
	}
	equal(t, s.lines(), []string{"GET /v1/audit?after=3", "GET /v1/audit?after=4", "GET /v1/audit?after=3", "GET /v1/audit?after=4"})
}

func TestFindCheckpointPrefersAnIDThenTheNewestName(t *testing.T) {
	page, err := json.Marshal(wire.List[wire.Checkpoint]{Items: []wire.Checkpoint{
		{ID: "cp4"}, {ID: "cp3", Name: "cp1"}, {ID: "cp2", Name: "clean"}, {ID: "cp1", Name: "clean"},
	}})
	must(t, err)
	c, _ := scripted(t, ok(string(page)))
	for ref, want := range map[string]string{"cp1": "cp1", "clean": "cp2", "other": "", "": ""} {
		if found, err := c.FindCheckpoint(t.Context(), "sb1", ref); found.ID != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", ref, found.ID, err)
		}
	}
}
