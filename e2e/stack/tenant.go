package stack

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"paddock/api/client"
	"paddock/api/wire"
)

// Tenant is an API key in use: the Go client, which does not retry here, and
// shorthands that fail the test on an error.
type Tenant struct {
	*client.Client
	ID, URL, APIKey string
}

// Tenant makes a tenant, whose sandboxes and checkpoints are deleted after the test.
func (c *Cluster) Tenant(t testing.TB) *Tenant {
	t.Helper()
	var made struct {
		ID     string `json:"id"`
		APIKey string `json:"api_key"`
	}
	if err := json.Unmarshal(Output(t, "admin", "tenant", "create", "test-"+rand.Text(), "--database-url", c.DatabaseURL, "--json"), &made); err != nil {
		t.Fatal(err)
	}
	tenant := newTenant(t, c.URL, made.APIKey)
	tenant.ID = made.ID
	t.Cleanup(func() {
		c.revive(t)
		if c.Count(t, "SELECT count(*) FROM closures WHERE tenant = $1", made.ID) == 0 {
			tenant.clear(t)
		}
	})
	return tenant
}

func newTenant(t testing.TB, url, key string) *Tenant {
	t.Helper()
	c, err := client.New(url, key, client.WithoutRetries())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return &Tenant{Client: c, URL: url, APIKey: key}
}

func (n *Tenant) clear(t testing.TB) {
	n.Close() // its connections may be to a server that was killed
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	for sandbox, err := range n.Sandboxes(ctx, client.SandboxFilter{}) {
		if err == nil {
			_, err = n.Delete(ctx, sandbox.ID)
		}
		if err != nil {
			t.Errorf("delete the tenant's sandboxes: %v", err)
		}
	}
	for checkpoint, err := range n.Checkpoints(ctx, "") {
		if err == nil {
			err = n.DeleteCheckpoint(ctx, checkpoint.ID)
		}
		if err != nil {
			t.Errorf("delete the tenant's checkpoints: %v", err)
		}
	}
}

// WithKey returns the same tenant under a new key.
func (n *Tenant) WithKey(t testing.TB, spec wire.CreateKey) (*Tenant, wire.Key) {
	t.Helper()
	created := Must(n.CreateKey(t.Context(), spec))(t)
	other := newTenant(t, n.URL, created.Secret)
	other.ID = n.ID
	return other, created.Key
}

// Must takes a call's results, and fails the test on its error: Must(call())(t).
func Must[T any](result T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
}

// NewSandbox returns the ID of a running sandbox. Unless spec says otherwise, it outlasts the test.
func (n *Tenant) NewSandbox(t testing.TB, spec wire.CreateSandbox) string {
	t.Helper()
	if spec.TimeoutSeconds == nil {
		spec.TimeoutSeconds = new(int64(3600))
	}
	return *Must(n.Create(t.Context(), spec))(t).SandboxID
}

// Sh runs a script, which must succeed, and returns its standard output without the space around it.
func (n *Tenant) Sh(t testing.TB, sandbox, script string) string {
	t.Helper()
	result := Must(n.Exec(t.Context(), sandbox, wire.Exec{Command: script}))(t)
	if result.ExitCode != 0 {
		t.Fatalf("%s\nended with code %d (%s):\n%s%s", script, result.ExitCode, result.Reason, result.Stdout, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout)
}

// AwaitState returns the sandbox once it is in a state.
func (n *Tenant) AwaitState(t testing.TB, sandbox string, state wire.SandboxState) (found wire.Sandbox) {
	t.Helper()
	Eventually(t, "the sandbox is "+string(state), func() (err error) {
		if found, err = n.Sandbox(t.Context(), sandbox); err == nil && found.State != state {
			err = fmt.Errorf("it is %s", found.State)
		}
		return err
	})
	return found
}

// CLI returns a run of the command-line client under this key.
func (n *Tenant) CLI(t testing.TB, args ...string) *exec.Cmd {
	cmd := Command(t.Context(), t, args...)
	cmd.Env = append(cmd.Env, "PADDOCK_URL="+n.URL, "PADDOCK_API_KEY="+n.APIKey)
	return cmd
}

// Reply is the answer to a raw request.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// Do sends a raw request under this key, if it has one. headers are names and values in turn.
func (n *Tenant) Do(t testing.TB, method, path, body string, headers ...string) Reply {
	t.Helper()
	return Must(n.Try(t.Context(), method, path, body, headers...))(t)
}

// Try is Do for any goroutine. Of a stream of events it reads only the first.
func (n *Tenant) Try(ctx context.Context, method, path, body string, headers ...string) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, n.URL+path, strings.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	request.Close = true // the server may be killed before the next
	if n.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+n.APIKey)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	reply := Reply{Status: response.StatusCode, Header: response.Header}
	if reply.Header.Get("Content-Type") != "text/event-stream" {
		reply.Body, err = io.ReadAll(response.Body)
		return reply, err
	}
	for lines := bufio.NewReader(response.Body); err == nil && !bytes.HasSuffix(reply.Body, []byte("\n\n")); {
		var line []byte
		line, err = lines.ReadBytes('\n')
		reply.Body = append(reply.Body, line...)
	}
	return reply, err
}

// As returns the same server under another credential, which may be none. It is for raw requests only.
func (n *Tenant) As(credential string) *Tenant { return &Tenant{URL: n.URL, APIKey: credential} }

// All returns the items of a list, and fails the test on its error.
func All[T any](t testing.TB, list iter.Seq2[T, error]) (items []T) {
	t.Helper()
	for item, err := range list {
		items = append(items, Must(item, err)(t))
	}
	return items
}

// Decode reads a reply's JSON, which must have no field that T lacks.
func Decode[T any](t testing.TB, reply Reply) (value T) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(reply.Body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("a reply with status %d: %v\n%s", reply.Status, err, reply.Body)
	}
	return value
}
