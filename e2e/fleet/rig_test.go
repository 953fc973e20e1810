package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/fleet/snapshots/bucket/buckettest"
	"paddock/infra/postgres/pgtest"
	"paddock/secrets/vault/vaulttest"
	"paddock/vm/vmtest"
)

const (
	apiPort, serverPort, workerPort = 7480, 7481, 7482
	// backupWindow has collection run every few seconds, and leaves time to stop it before it deletes.
	backupWindow = 20 * time.Second
)

// rig is the services that a fleet stands on, and its servers and workers, with one tenant.
type rig struct {
	bin     string // the folder of the programs that are started from now on
	logs    string
	lan     *lan
	db      *database
	origin  *origin
	vault   *vaulttest.Server
	stores  []string // a server's flags for Vault and the bucket
	apiKey  string
	servers []*server
	workers []*worker
}

type server struct {
	*stack.Process
	*host
	// api is the tenant at this server, with a client that repeats requests as users' clients do.
	api *stack.Tenant
}

type worker struct {
	*stack.Process
	*host
	data, node string
}

func newRig(t *testing.T, bin string) *rig {
	pgtest.Require(t)
	vmtest.QEMU(t)
	// SeaweedFS mostly waits while it starts.
	s3URL := make(chan string, 1)
	go func() {
		defer close(s3URL)
		s3URL <- buckettest.S3(t)
	}()
	defer func() { <-s3URL }()         // a failure must not end the test before that goroutine
	vmtest.BootConfig(t, vmtest.Small) // builds the images, with no limit of time
	r := &rig{bin: bin, logs: t.ArtifactDir(), lan: newLAN(t), db: newDatabase(t), vault: vaulttest.Start(t)}
	r.origin = newOrigin(r.lan.listen(t))
	var tenant struct {
		APIKey string `json:"api_key"`
	}
	must(t, json.Unmarshal(r.admin(t, "tenant", "create", "fleet", "--json"), &tenant))
	r.apiKey = tenant.APIKey

	direct, started := <-s3URL
	if !started {
		t.SkipNow() // S3 has said why, and a failure stays one
	}
	endpoint := stack.Must(url.Parse(direct))(t).Query().Get("endpoint")
	offer := func(service string) string { return "http://" + r.lan.offer(t, strings.TrimPrefix(service, "http://")) }
	r.stores = []string{
		"--bucket-url", strings.Replace(direct, endpoint, offer(endpoint), 1), "--vault-addr", offer(r.vault.Address), "--vault-token", r.vault.Token,
	}
	return r
}

// command is a run of paddock outside the namespaces.
func (r *rig) command(t *testing.T, args ...string) *exec.Cmd {
	cmd := stack.Command(t.Context(), t, args...)
	cmd.Path = filepath.Join(r.bin, "paddock")
	return cmd
}

func (r *rig) adminCommand(t *testing.T, args ...string) *exec.Cmd {
	return r.command(t, slices.Concat([]string{"admin"}, args, []string{"--database-url", r.db.url})...)
}

func (r *rig) admin(t *testing.T, args ...string) []byte {
	t.Helper()
	return output(t, r.adminCommand(t, args...))
}

func (r *rig) process(t *testing.T, on *host, name string, args ...string) *stack.Process {
	p := stack.NewProcess(t, filepath.Join(r.logs, name+".log"), args...)
	p.Launch = func(cmd *exec.Cmd) error {
		cmd.Path = filepath.Join(r.bin, "paddock")
		return on.Do(cmd.Start)
	}
	return p
}

// addServer returns a server that has yet to be started.
func (r *rig) addServer(t *testing.T, args ...string) *server {
	s := &server{host: r.lan.addHost(t)}
	s.Process = r.process(t, s.host, fmt.Sprint("server", len(r.servers)), slices.Concat([]string{
		"server", "--data", t.TempDir(), "--database-url", r.db.url, "--listen", s.port(apiPort).String(), "--rpc-listen", s.port(serverPort).String(),
		"--backup-window", backupWindow.String(),
	}, r.stores, args)...)
	s.api = &stack.Tenant{URL: "http://" + r.lan.expose(t, s.port(apiPort)), APIKey: r.apiKey}
	s.api.Client = stack.Must(client.New(s.api.URL, r.apiKey))(t)
	t.Cleanup(s.api.Close)
	r.servers = append(r.servers, s)
	return s
}

// addWorker starts a worker that knows every server, and waits for its first heartbeat.
func (r *rig) addWorker(t *testing.T) *worker {
	w := &worker{host: r.lan.addHost(t), data: filepath.Join(t.TempDir(), "worker")}
	t.Cleanup(func() { must(t, stack.Sweep(w.data)) })
	var servers []string
	for i := range r.servers {
		servers = append(servers, r.servers[(i+len(r.workers))%len(r.servers)].port(serverPort).String())
	}
	w.Process = r.process(t, w.host, fmt.Sprint("worker", len(r.workers)),
		"worker", "--data", w.data, "--server", strings.Join(servers, ","), "--listen", w.port(workerPort).String(), "--driver", "qemu",
		"--allow-emulation", "--volume-image", "--disk-overcommit", "100", "--memory-mib", "8192", "--pool", "0",
		"--egress-allow-private", r.lan.addr.String())
	token := output(t, r.command(t, "admin", "join-token", "--data", t.TempDir(), "--vault-addr", r.vault.Address, "--vault-token", r.vault.Token))
	w.Start(t, "--join-token", strings.TrimSpace(string(token)))
	r.db.await(t, "the worker has reported", "SELECT count(*) = 1 FROM nodes WHERE address = $1", w.port(workerPort).String())
	r.db.scan(t, &w.node, "SELECT id FROM nodes WHERE address = $1", w.port(workerPort).String())
	r.workers = append(r.workers, w)
	return w
}

// openOnly cordons every other node, so that the next placement is on this one.
func (r *rig) openOnly(t *testing.T, open *worker) {
	t.Helper()
	for _, w := range r.workers {
		verb := "cordon"
		if w == open {
			verb = "uncordon"
		}
		r.admin(t, "node", verb, w.node)
	}
}

func (r *rig) expectCondition(t *testing.T, w *worker, want ...string) {
	t.Helper()
	var listed wire.List[struct{ ID, Condition string }]
	must(t, json.Unmarshal(r.admin(t, "node", "ls", "--json"), &listed))
	if !slices.ContainsFunc(listed.Items, func(n struct{ ID, Condition string }) bool {
		return n.ID == w.node && slices.Contains(want, n.Condition)
	}) {
		t.Fatalf("%s should be one of %q, but the nodes are %v", w.node, want, listed.Items)
	}
}

// awaitLeases waits until each worker has had a lease from after this moment.
func (r *rig) awaitLeases(t *testing.T, workers ...*worker) {
	t.Helper()
	since := time.Now()
	for _, w := range workers {
		r.db.await(t, w.node+" has a lease", "SELECT seen_at > $2 FROM nodes WHERE id = $1", w.node, since)
	}
}

// awaitLoss returns when the node was last heard, and when it was marked lost.
func (r *rig) awaitLoss(t *testing.T, w *worker) (seen, lost time.Time) {
	t.Helper()
	r.db.await(t, "the node is lost", "SELECT lost_at IS NOT NULL FROM nodes WHERE id = $1", w.node)
	r.db.scan(t, &seen, "SELECT seen_at FROM nodes WHERE id = $1", w.node)
	r.db.scan(t, &lost, "SELECT lost_at FROM nodes WHERE id = $1", w.node)
	r.expectCondition(t, w, "lost")
	return seen, lost
}

// awaitVMs waits until a worker's host has so many VMs, and no trace of another.
func (w *worker) awaitVMs(t *testing.T, want int) {
	t.Helper()
	stack.Eventually(t, fmt.Sprintf("%s has %d VMs", w.node, want), func() (err error) {
		if machines := stack.Machines(w.data); len(machines) != want {
			err = fmt.Errorf("it has %q", machines)
		}
		return errors.Join(err, stack.Leaks(w.data))
	})
}

// cached returns the worker's folders for a snapshot.
func (w *worker) cached(t *testing.T, snapshot string) []string {
	return stack.Must(filepath.Glob(filepath.Join(w.data, "volume/cache/*", snapshot+".*")))(t)
}

// awaitEmpty waits until the fleet holds nothing for any sandbox.
func (r *rig) awaitEmpty(t *testing.T) {
	t.Helper()
	for _, w := range r.workers {
		w.awaitVMs(t, 0)
	}
	r.db.await(t, "no operation is open and nothing is reserved", `SELECT NOT EXISTS (SELECT FROM operations WHERE ended_at IS NULL)
		AND NOT EXISTS (SELECT FROM nodes WHERE reserved_memory_mib <> 0 OR reserved_disk_mib <> 0)`)
	r.expectQuota(t, 0)
}

func (r *rig) expectQuota(t *testing.T, sandboxes int64) {
	t.Helper()
	limits := stack.Must(r.servers[0].api.Quota(t.Context()))(t).Limits
	if used := *limits[slices.IndexFunc(limits, func(l wire.QuotaLimit) bool { return l.Name == "sandboxes" })].Used; used != sandboxes {
		t.Errorf("the quota counts %d sandboxes, not %d", used, sandboxes)
	}
}

// step runs a part on which the later ones build.
func step(t *testing.T, name string, run func(*testing.T)) {
	t.Helper()
	if !t.Run(name, run) {
		t.FailNow()
	}
}
