package e2e

import (
	"context"
	"io"
	"iter"
	"net/http"
	"strings"
	"testing"
	"time"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

// eventFeed is a process's stream of events, held open.
type eventFeed struct {
	t    *testing.T
	next func() (client.ProcessEvent, error, bool)
}

func openEventFeed(t *testing.T, as *client.Client, sandbox, process string) eventFeed {
	ctx, cancel := context.WithTimeout(t.Context(), stack.Patience)
	next, stop := iter.Pull2(as.ProcessEvents(ctx, sandbox, process, ""))
	t.Cleanup(stop)
	t.Cleanup(cancel)
	return eventFeed{t, next}
}

// until reads up to and including the given output.
func (f eventFeed) until(want string) eventFeed {
	f.t.Helper()
	for got := ""; !strings.Contains(got, want); {
		event, err, more := f.next()
		if err != nil || !more {
			f.t.Fatalf("after %q and before %q the stream ended: %v", got, want, err)
		}
		got += string(event.Stdout)
	}
	return f
}

func (f eventFeed) wantEnd(code string) {
	f.t.Helper()
	if event, err, _ := f.next(); !client.HasCode(err, code) {
		f.t.Errorf("the stream went on with %+v, %v; want %s", event, err, code)
	}
}

// inBackground starts a call, and returns the way to its error.
func inBackground(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

// awaitGuestFile is a script that ends once a file exists.
func awaitGuestFile(path string) string { return "until [ -e " + path + " ]; do sleep 0.2; done" }

func TestKeysAndTokens(t *testing.T) {
	t.Parallel()
	owner := stack.Shared(t).Tenant(t)
	sandbox := owner.NewSandbox(t, wire.CreateSandbox{})
	for name, test := range map[string]func(*testing.T, *stack.Tenant, string){
		"a token opens its process": testProcessToken, "revocation": testKeyRevocation, "expiry": testKeyExpiry, "no wider key": testNoWiderKey,
	} {
		t.Run(name, func(t *testing.T) { test(t, owner, sandbox) })
	}
}

func testProcessToken(t *testing.T, owner *stack.Tenant, sandbox string) {
	ctx := t.Context()
	process := stack.Must(owner.Start(ctx, sandbox, wire.StartProcess{Command: "echo ready; cat", PTY: &wire.PTY{}}))(t)
	holder := stack.Must(client.New(owner.URL, process.Token))(t)
	feed := openEventFeed(t, holder, sandbox, process.ID).until("ready")
	for _, err := range []error{
		holder.Resize(ctx, sandbox, process.ID, wire.PTY{Cols: 100}), holder.Signal(ctx, sandbox, process.ID, "CONT"),
		holder.Input(ctx, sandbox, process.ID, wire.Input{Data: []byte("typed\n")}),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	feed.until("typed")

	events := strings.TrimPrefix(process.EventsURL, owner.URL)
	if reply := owner.As("").Do(t, http.MethodGet, events+"?token="+process.Token, ""); reply.Status != http.StatusOK {
		t.Errorf("with the token in its query, events_url gave %d %s", reply.Status, reply.Body)
	}
	for what, token := range map[string]string{"a cut token": process.Token[:len(process.Token)-4], "a key in the query": owner.APIKey} {
		wantProblemReply(t, what, owner.As("").Do(t, http.MethodGet, events+"?token="+token, ""), http.StatusUnauthorized, "")
	}
	// A fork has the same process, under another sandbox's ID.
	child := stack.Must(owner.Fork(ctx, sandbox, wire.Fork{}))(t).Result.SandboxIDs[0]
	stack.Must(owner.Process(ctx, child, process.ID))(t)
	if _, err := holder.Process(ctx, child, process.ID); !client.HasCode(err, "wrong_token") {
		t.Errorf("in a fork, the token gave %v", err)
	}
	if err := holder.Kill(ctx, sandbox, process.ID); err != nil {
		t.Fatal(err)
	}
}

func testKeyRevocation(t *testing.T, owner *stack.Tenant, sandbox string) {
	const code = "api_key_revoked"
	ctx := t.Context()
	doomed, key := owner.WithKey(t, wire.CreateKey{})
	process := stack.Must(doomed.Start(ctx, sandbox, wire.StartProcess{Command: "echo ready; cat", OpenStdin: true}))(t)
	holder := stack.Must(client.New(owner.URL, process.Token))(t)
	feeds := []eventFeed{openEventFeed(t, doomed.Client, sandbox, process.ID).until("ready"), openEventFeed(t, holder, sandbox, process.ID).until("ready")}
	command := inBackground(func() error { // this client sends an Idempotency-Key
		_, err := stack.Must(client.New(owner.URL, doomed.APIKey))(t).Exec(ctx, sandbox, wire.Exec{Command: "touch began; sleep 200"})
		return err
	})
	source, sink := io.Pipe()
	upload := inBackground(func() error {
		_, err := doomed.Files(sandbox, "").Write(ctx, "upload/late", source, 0)
		return err
	})
	stack.Must(sink.Write(make([]byte, 64<<10)))(t)
	owner.Sh(t, sandbox, awaitGuestFile("began")+"; "+awaitGuestFile("upload"))

	if err := owner.RevokeKey(ctx, key.ID); err != nil {
		t.Fatal(err)
	}
	if err := owner.Input(ctx, sandbox, process.ID, wire.Input{Data: []byte("too late\n")}); err != nil {
		t.Fatal(err)
	}
	sink.Close()
	for _, feed := range feeds {
		feed.wantEnd(code)
	}
	_, keyErr := doomed.Sandbox(ctx, sandbox)
	_, tokenErr := holder.Process(ctx, sandbox, process.ID)
	for what, err := range map[string]error{"the key": keyErr, "its token": tokenErr, "its command": <-command, "its upload": <-upload} {
		if !client.HasCode(err, code) {
			t.Errorf("%s gave %v", what, err)
		}
	}
	owner.Sh(t, sandbox, `until [ -z "$(ls -A upload)" ]; do sleep 0.2; done`)
}

func testKeyExpiry(t *testing.T, owner *stack.Tenant, sandbox string) {
	process := stack.Must(owner.Start(t.Context(), sandbox, wire.StartProcess{Command: "echo ready; sleep 600"}))(t)
	// On a busy machine a key may expire before its stream opens, so each try gets longer.
	for life := 2 * time.Second; life < stack.Patience; life *= 2 {
		expiry := time.Now().Add(life)
		created, err := owner.CreateKey(t.Context(), wire.CreateKey{ExpiresAt: &expiry})
		if err != nil {
			continue
		}
		feed := openEventFeed(t, stack.Must(client.New(owner.URL, created.Secret))(t), sandbox, process.ID)
		if _, err, _ := feed.next(); err != nil {
			continue
		}
		var event client.ProcessEvent
		if event, err, _ = feed.next(); !client.HasCode(err, "api_key_expired") || time.Now().Before(expiry) {
			t.Errorf("%s before the expiry, the stream gave %+v, %v", time.Until(expiry), event, err)
		}
		wantProblemReply(t, "an expired key", owner.As(created.Secret).Do(t, http.MethodGet, "/v1/sandboxes", ""), http.StatusUnauthorized, "expired")
		return
	}
	t.Fatal("no stream could be opened")
}

func testNoWiderKey(t *testing.T, owner *stack.Tenant, _ string) {
	narrow, _ := owner.WithKey(t, wire.CreateKey{Scopes: []string{"keys:write"}, Subject: "ada", ExpiresAt: new(time.Now().Add(time.Hour))})
	for _, body := range []string{`{"scopes":["audit:read"]}`, `{"subject":"bob"}`, `{"expires_at":"2999-01-01T00:00:00Z"}`} {
		wantProblemReply(t, body, narrow.Do(t, http.MethodPost, "/v1/api-keys", body), http.StatusForbidden, "")
	}
	if _, key := narrow.WithKey(t, wire.CreateKey{}); key.Subject != "ada" || len(key.Scopes) != 1 || key.ExpiresAt == nil {
		t.Errorf("a narrow key made %+v", key)
	}
	if reply := owner.As("e2b_"+strings.TrimPrefix(owner.APIKey, "pdk_")).Do(t, http.MethodGet, "/v1/sandboxes", ""); reply.Status != http.StatusOK {
		t.Errorf("the key's other spelling gave %d %s", reply.Status, reply.Body)
	}
}
