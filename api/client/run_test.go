package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"paddock/api/wire"
)

const (
	routeCreate = "POST /v1/sandboxes"
	routeDelete = "DELETE /v1/sandboxes/sb1"
	routeRenew  = "PATCH /v1/sandboxes/sb1"
	routeStart  = "POST /v1/sandboxes/sb1/processes"
	routeKill   = "DELETE /v1/sandboxes/sb1/processes/pr1"
	routeInput  = "POST /v1/sandboxes/sb1/processes/pr1/input"
	routeEvents = "GET /v1/sandboxes/sb1/processes/pr1/events"
)

type routes map[string]http.HandlerFunc

// routed serves a sandbox whose process never ends, but for the given routes.
func routed(t *testing.T, given routes) (*Client, *script) {
	usual := routes{
		routeCreate: ok(succeeded), routeDelete: ok(succeeded), routeRenew: ok("{}"),
		routeStart: ok(`{"id":"pr1"}`), routeKill: answer(204, ""), routeEvents: hangAfter(":\n"),
	}
	return scripted(t, func(w http.ResponseWriter, r *http.Request) {
		route := r.Method + " " + r.URL.Path
		if handler, found := given[route]; found {
			handler(w, r)
		} else {
			usual[route](w, r)
		}
	})
}

func exitOnce(done <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-done:
			ok(exited7)(w, r)
		case <-r.Context().Done():
		}
	}
}

func TestInputWaitsForAProcessThatIsNotReading(t *testing.T) {
	var got []byte
	var calls atomic.Int32
	closed := make(chan struct{})
	mux := http.NewServeMux()
	mux.Handle(routeEvents, exitOnce(closed))
	mux.HandleFunc(routeInput, func(w http.ResponseWriter, r *http.Request) {
		var input wire.Input
		if err := json.NewDecoder(r.Body).Decode(&input); err != nil || calls.Add(1)%3 != 0 {
			refuse(429, "stdin_full", true)(w, r)
			return
		}
		if got = append(got, input.Data...); input.Close {
			close(closed)
		}
	})
	sent := bytes.Repeat([]byte("\x00\xffabc"), inputChunkBytes/2)
	_, err := connect(t, httptest.NewServer(mux)).Attach(t.Context(), "sb1", "pr1", Stdio{Stdin: bytes.NewReader(sent)})
	must(t, err)
	if <-closed; !bytes.Equal(got, sent) {
		t.Errorf("the process got %d bytes, not the %d that were sent", len(got), len(sent))
	}
}

func TestInputEndsQuietlyOnlyIfTheProcessWantsNoMore(t *testing.T) {
	for code, quiet := range map[string]bool{"stdin_closed": true, "process_exited": true, "sandbox_paused": false, "outcome_unknown": false} {
		c, _ := scripted(t, refuse(409, code, false))
		if err := c.copyInput(t.Context(), "sb1", "pr1", strings.NewReader("x")); (err == nil) != quiet {
			t.Errorf("%s: got %v", code, err)
		}
	}
}

func TestACloseOfUnknownOutcomeIsSentAgain(t *testing.T) {
	c, s := scripted(t, refuse(409, "outcome_unknown", false), answer(204, ""))
	must(t, c.copyInput(t.Context(), "sb1", "pr1", strings.NewReader("")))
	equal(t, s.lines(), []string{routeInput, routeInput})
}

func TestStreamKillsAProcessWhoseInputFailed(t *testing.T) {
	c, s := routed(t, nil)
	_, err := c.Stream(t.Context(), "sb1", wire.StartProcess{}, Stdio{Stdin: iotest.ErrReader(io.ErrNoProgress)})
	if !errors.Is(err, io.ErrNoProgress) || !strings.Contains(strings.Join(s.lines(), "\n"), routeKill) {
		t.Errorf("got %v after %q", err, s.lines())
	}
}

func TestRunDeletesWhenCancelledAtAnyStep(t *testing.T) {
	for route, then := range map[string]http.HandlerFunc{routeCreate: ok(succeeded), routeStart: hangAfter(""), routeEvents: hangAfter("")} {
		ctx, cancel := context.WithCancel(t.Context())
		c, s := routed(t, routes{route: func(w http.ResponseWriter, r *http.Request) { cancel(); then(w, r) }})
		_, err := c.Run(ctx, wire.CreateSandbox{}, wire.StartProcess{}, Stdio{})
		if lines := s.lines(); !errors.Is(err, context.Canceled) || lines[len(lines)-1] != routeDelete {
			t.Errorf("%s: got %v after %q", route, err, lines)
		}
	}
}

func TestRunRenewsItsLeaseAfterAFailedRenewal(t *testing.T) {
	var renewals atomic.Int32
	renewed := make(chan struct{})
	c, s := routed(t, routes{routeEvents: exitOnce(renewed), routeRenew: func(w http.ResponseWriter, r *http.Request) {
		if renewals.Add(1) == 2 {
			close(renewed)
		}
		refuse(500, "internal", false)(w, r)
	}})
	exit, err := c.Run(t.Context(), wire.CreateSandbox{Timing: wire.Timing{TimeoutSeconds: new(int64(1))}}, wire.StartProcess{}, Stdio{})
	must(t, err)
	equal(t, exit.ExitCode, 7)
	if all := s.each(func(r seen) string { return r.line + r.body }); !strings.Contains(strings.Join(all, ""), routeRenew+`{"timeout_seconds":1}`) {
		t.Errorf("requests: %q", all)
	}
}

func TestRunKeepsTheExitWhenTheDeleteFails(t *testing.T) {
	c, _ := routed(t, routes{routeEvents: ok(exited7), routeDelete: refuse(500, "internal", false)})
	exit, err := c.Run(t.Context(), wire.CreateSandbox{}, wire.StartProcess{}, Stdio{})
	if left, found := errors.AsType[*CleanupError](err); !found || left.What != "sandbox sb1" || exit.ExitCode != 7 {
		t.Errorf("got %v, %v", exit, err)
	}
}
