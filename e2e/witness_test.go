package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

// witness is a sandbox whose disk and memory show how many rounds it has lived:
// by a file for each, a file that each changes, and a counter in a process.
type witness struct {
	cluster *stack.Cluster
	tenant  *stack.Tenant
	id      string
	rounds  int
}

// newWitness has lived one round.
func newWitness(t *testing.T, cluster *stack.Cluster, spec wire.CreateSandbox) *witness {
	t.Helper()
	w := &witness{cluster: cluster, tenant: cluster.Tenant(t)}
	w.id = w.tenant.NewSandbox(t, spec)
	w.tenant.Sh(t, w.id, `mkfifo add sum; (n=0; while read -r more < add; do echo $((n += more)) > sum; done) >/dev/null 2>&1 &`)
	w.live(t)
	return w
}

// copy is the witness in another sandbox that was made from this one.
func (w witness) copy(sandbox string) *witness {
	w.id = sandbox
	return &w
}

func (w *witness) live(t *testing.T) {
	t.Helper()
	w.rounds++
	w.tenant.Sh(t, w.id, fmt.Sprintf(`echo %[1]d > round-%02[1]d; printf %02[1]d 1<> changed; echo 1 > add; read -r < sum`, w.rounds))
}

func (w *witness) expectDisk(t *testing.T) {
	t.Helper()
	w.expect(t, "", "")
}

func (w *witness) expectWhole(t *testing.T) {
	t.Helper()
	w.expect(t, "echo 0 > add; read -r n < sum; echo $n", fmt.Sprint(w.rounds))
}

func (w *witness) expect(t *testing.T, moreScript, moreOutput string) {
	t.Helper()
	want := fmt.Sprintf("%02d", w.rounds)
	for round := range w.rounds {
		want += fmt.Sprint(" ", round+1)
	}
	got := w.tenant.Sh(t, w.id, `for file in changed round-*; do read -r line < $file; echo $line; done; `+moreScript)
	if !slices.Equal(strings.Fields(got), strings.Fields(want+" "+moreOutput)) {
		t.Fatalf("after %d rounds the changed file, the new files and the counter say %q", w.rounds, got)
	}
}

func (w *witness) describe(t *testing.T) wire.Sandbox {
	t.Helper()
	return stack.Must(w.tenant.Sandbox(t.Context(), w.id))(t)
}

func (w *witness) expectState(t *testing.T, want wire.SandboxState) {
	t.Helper()
	if state := w.describe(t).State; state != want {
		t.Fatalf("the sandbox is %s, want %s", state, want)
	}
}

func (w *witness) suspend(t *testing.T) (uploaded int64) {
	t.Helper()
	return *stack.Must(w.tenant.Suspend(t.Context(), w.id))(t).Result.UploadedBytes
}

// wake also checks that the sandbox is whole.
func (w *witness) wake(t *testing.T) {
	t.Helper()
	stack.Must(w.tenant.Wake(t.Context(), w.id, wire.Wake{}))(t)
	w.expectWhole(t)
}

// expectWakeFails also checks that the sandbox stays suspended.
func (w *witness) expectWakeFails(t *testing.T, code, words string) {
	t.Helper()
	_, err := w.tenant.Wake(t.Context(), w.id, wire.Wake{})
	if expectCode(t, err, code); !strings.Contains(err.Error(), words) {
		t.Errorf("%q does not say %q", err, words)
	}
	w.expectState(t, wire.Suspended)
}

// begin starts an operation and does not wait for it.
func (w *witness) begin(t *testing.T, verb, body string) wire.Operation {
	t.Helper()
	return beginOperation(t, w.tenant, "/v1/sandboxes/"+w.id+"/"+verb, body)
}

func beginOperation(t *testing.T, tenant *stack.Tenant, path, body string) wire.Operation {
	t.Helper()
	reply := tenant.Do(t, http.MethodPost, path, body, "Content-Type", "application/json")
	if reply.Status != http.StatusAccepted {
		t.Fatalf("POST %s: %d %s", path, reply.Status, reply.Body)
	}
	return stack.Decode[wire.Operation](t, reply)
}

// history returns each state that the sandbox has had, with its cause.
func (w *witness) history(t *testing.T) string {
	t.Helper()
	var events []string
	for _, event := range stack.All(t, w.tenant.SandboxEvents(t.Context(), w.id)) {
		events = append(events, fmt.Sprintf("%s (%s)", event.State, event.Cause))
	}
	return strings.Join(events, ", ")
}

func (w *witness) expectHistoryEnds(t *testing.T, want string) {
	t.Helper()
	if history := w.history(t); !strings.HasSuffix(history, want) {
		t.Fatalf("its history is %s; want it to end with %s", history, want)
	}
}

func (w *witness) query(t *testing.T, query string) []string {
	t.Helper()
	rows := stack.Must(w.cluster.DB.Query(t.Context(), query, w.tenant.ID))(t)
	return stack.Must(pgx.CollectRows(rows, pgx.RowTo[string]))(t)
}

// cached returns the cache's folders for the snapshots of the witness's tenant.
func (w *witness) cached(t *testing.T) (folders []string) {
	t.Helper()
	for _, snapshot := range w.query(t, "SELECT id FROM snapshots WHERE tenant_id = $1") {
		folders = append(folders, stack.Must(filepath.Glob(filepath.Join(w.cluster.WorkerData, "volume/cache/*", snapshot+".*")))(t)...)
	}
	if len(folders) == 0 {
		t.Fatal("the worker has cached no snapshot of the tenant's")
	}
	return folders
}

func (w *witness) uncache(t *testing.T) {
	t.Helper()
	for _, folder := range w.cached(t) {
		expectNoError(t, os.RemoveAll(folder))
	}
}

// stored returns the folder bucket's files of a kind ("pack", "manifest", or ""
// for both) that the tenant's snapshots cite and the platform's do not.
func (w *witness) stored(t *testing.T, kind string) (files []string) {
	t.Helper()
	for _, name := range w.query(t, "SELECT name FROM citations WHERE tenant_id = $1 EXCEPT SELECT name FROM citations WHERE tenant_id IS NULL") {
		if strings.HasPrefix(name, kind) {
			files = append(files, filepath.Join(w.cluster.ServerData, "bucket", strings.ReplaceAll(name, "/", "-")))
			stack.Must(os.Stat(files[len(files)-1]))(t)
		}
	}
	if len(files) == 0 {
		t.Fatal("the bucket has no such object of the tenant's")
	}
	return files
}

func expectCode(t *testing.T, err error, code string) {
	t.Helper()
	if !client.HasCode(err, code) {
		t.Fatalf("got %v, want the code %s", err, code)
	}
}

func expectNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
