package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

func TestAPIConventions(t *testing.T) {
	t.Parallel()
	cluster := stack.Shared(t)
	owner := cluster.Tenant(t)

	reply := owner.Do(t, http.MethodPost, "/v1/sandboxes", `{"timeout_seconds":3600}`)
	begun := stack.Decode[wire.Operation](t, reply)
	if reply.Status != http.StatusAccepted || begun.Ended() {
		t.Fatalf("without Prefer: wait, a create gave %d %s", reply.Status, reply.Body)
	}
	reply = owner.Do(t, http.MethodGet, reply.Header.Get("Location"), "", "Prefer", "wait=240")
	if ended := stack.Decode[wire.Operation](t, reply); reply.Status != http.StatusOK || ended.ID != begun.ID || ended.State != wire.OperationSucceeded {
		t.Fatalf("waiting for it gave %d %s", reply.Status, reply.Body)
	}
	sandbox := *begun.SandboxID

	t.Run("nothing runs twice", func(t *testing.T) { testRepeatsRunOnce(t, owner, sandbox) })
	t.Run("pages", func(t *testing.T) { testListPages(t, owner, sandbox) })
	t.Run("metrics and logs", func(t *testing.T) {
		metrics := string((&stack.Tenant{URL: cluster.MetricsURL}).Do(t, http.MethodGet, "", "").Body)
		for _, series := range []string{
			`paddock_http_request_duration_seconds_count{route="POST /v1/sandboxes",status="202"}`,
			`paddock_operation_duration_seconds_count{kind="create",state="succeeded"}`, "go_goroutines",
		} {
			if !strings.Contains(metrics, series) {
				t.Errorf("there is no series %s", series)
			}
		}
		if strings.Contains(metrics, sandbox) || strings.Contains(metrics, owner.ID) {
			t.Error("the metrics name a sandbox or a tenant")
		}
		if log := cluster.Server.Log(); !strings.Contains(log, reply.Header.Get("X-Request-Id")) || strings.Contains(log, owner.APIKey[4:]) {
			t.Error("the server's log lacks a request, or holds a key")
		}
	})
}

func testRepeatsRunOnce(t *testing.T, owner *stack.Tenant, sandbox string) {
	path := "/v1/sandboxes/" + sandbox
	command := fmt.Sprintf(`{"command":"echo ran >>runs; %s; echo done"}`, awaitGuestFile("go"))
	ctx, hangUp := context.WithCancel(t.Context())
	first := inBackground(func() error {
		_, err := owner.Try(ctx, http.MethodPost, path+"/exec", command, "Idempotency-Key", "command")
		return err
	})
	owner.Sh(t, sandbox, awaitGuestFile("runs"))
	hangUp()
	if err := <-first; err == nil {
		t.Fatal("the command was answered before it could end")
	}
	owner.Sh(t, sandbox, "touch go")
	for range 2 {
		if got := stack.Decode[wire.ExecResult](t, owner.Do(t, http.MethodPost, path+"/exec", command, "Idempotency-Key", "command")); got.Stdout != "done\n" {
			t.Errorf("a repeat gave %+v", got)
		}
	}

	process := stack.Must(owner.Start(t.Context(), sandbox, wire.StartProcess{Command: "cat >>runs; echo closed", OpenStdin: true}))(t)
	for range 2 {
		owner.Do(t, http.MethodPost, path+"/processes/"+process.ID+"/input", `{"data":"aGkK"}`, "Idempotency-Key", "input")
	}
	owner.Do(t, http.MethodPost, path+"/processes/"+process.ID+"/input", `{"close":true}`)
	openEventFeed(t, owner.Client, sandbox, process.ID).until("closed")
	if got := owner.Sh(t, sandbox, "cat runs"); got != "ran\nhi" {
		t.Errorf("one command and one input wrote %q", got)
	}

	// A refusal had no effect, so it does not use up the key.
	move := func() stack.Reply {
		return owner.Do(t, http.MethodPost, path+"/files/move", `{"from":"old","to":"new"}`, "Idempotency-Key", "move")
	}
	wantProblemReply(t, "a move", move(), http.StatusNotFound, "no_such_file")
	if owner.Sh(t, sandbox, "touch old"); move().Status != http.StatusOK {
		t.Error("a refused request could not be tried again")
	}
}

func testListPages(t *testing.T, owner *stack.Tenant, sandbox string) {
	owner.Sh(t, sandbox, "mkdir many; touch many/{a,b,'c d&e'}")
	stack.Must(owner.Suspend(t.Context(), owner.NewSandbox(t, wire.CreateSandbox{})))(t)
	asleep := stack.All(t, owner.Sandboxes(t.Context(), client.SandboxFilter{State: wire.Suspended}))[0].ID
	for range 3 {
		owner.WithKey(t, wire.CreateKey{})
		stack.Must(owner.Checkpoint(t.Context(), asleep, wire.CreateCheckpoint{}))(t)
	}
	for _, list := range []string{
		"sandboxes?", "checkpoints?", "api-keys?", "audit?", "sandboxes/" + asleep + "/events?", "sandboxes/" + asleep + "/checkpoints?",
		"sandboxes/" + sandbox + "/files/list?path=many&",
	} {
		page := func(query string) wire.List[json.RawMessage] {
			return stack.Decode[wire.List[json.RawMessage]](t, owner.Do(t, http.MethodGet, "/v1/"+list+query, ""))
		}
		whole, pages := page(""), []wire.List[json.RawMessage]{page("limit=1")}
		for last := pages[0]; last.NextCursor != nil && len(pages) <= len(whole.Items); pages = append(pages, last) {
			last = page("limit=1&cursor=" + url.QueryEscape(*last.NextCursor))
		}
		var items []json.RawMessage
		for _, p := range pages {
			items = append(items, p.Items...)
		}
		if got, want := fmt.Sprintf("%s", items), fmt.Sprintf("%s", whole.Items); len(pages) < 2 || len(pages) != len(items) || got != want {
			t.Errorf("%d pages of %s hold\n%s\nand not\n%s", len(pages), list, got, want)
		}
		for _, query := range []string{"limit=0", "limit=1001", "cursor=%ff"} {
			wantProblemReply(t, list+query, owner.Do(t, http.MethodGet, "/v1/"+list+query, ""), http.StatusBadRequest, strings.Split(query, "=")[0])
		}
	}
}
