package stack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"paddock/infra/drivers"
	"paddock/infra/postgres"
	"paddock/infra/postgres/pgtest"
	"paddock/tenants/billing/stripetest"
	"paddock/vm/vmtest"
)

// SandboxDomain is that of a cluster. No name under it resolves, so a test dials the cluster's URL and sets Host.
const SandboxDomain = "sandboxes.test"

// Options adds arguments to a cluster's processes, after the defaults, which they override.
type Options struct {
	ServerArgs, WorkerArgs []string
	VaultArgs              []string // for the server, and the operator's commands that open its secret store
}

// Cluster is a server and a worker as separate processes, with their PostgreSQL.
// The worker runs QEMU with a pool of one, and unused snapshots go within seconds.
type Cluster struct {
	URL, MetricsURL        string
	RPCAddress             string // the server's
	WorkerAddress          string
	WorkerStatusURL        string // of its probes and metrics
	ServerData, WorkerData string
	DatabaseURL            string
	DB                     *pgxpool.Pool // as the superuser
	Server, Worker         *Process
	Stripe                 *stripetest.Server // set up, and shared by the cluster's tenants

	dir       string
	postgres  *postgres.Server
	vaultArgs []string
}

var shared struct {
	sync.Mutex
	cluster *Cluster
}

// Main runs a package's tests, removes the shared cluster, and returns the exit code.
func Main(m *testing.M) int {
	code := m.Run()
	if shared.cluster != nil {
		if err := shared.cluster.close(); err != nil {
			fmt.Fprintln(os.Stderr, "FAIL: the shared cluster:", err)
			return 1
		}
	}
	return code
}

// Shared returns the cluster that tests have in common, since a start takes a
// boot. A test that stops or restarts its processes must not be parallel, and
// must leave them with their usual arguments.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.cluster == nil {
		shared.cluster = newCluster(t, Options{})
	}
	shared.cluster.start(t)
	return shared.cluster
}

// NewCluster returns a cluster for one test.
func NewCluster(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := newCluster(t, options)
	t.Cleanup(func() {
		if err := c.close(); err != nil {
			t.Error(err)
		}
	})
	c.start(t)
	return c
}

func newCluster(t testing.TB, options Options) *Cluster {
	t.Helper()
	pgtest.Require(t)
	vmtest.QEMU(t)
	vmtest.BootConfig(t, vmtest.Small) // builds the images, with no limit of time
	dir, err := os.MkdirTemp("", "paddock-e2e-")
	if err != nil {
		t.Fatal(err)
	}
	listen, metrics := FreeAddress(t), FreeAddress(t)
	c := &Cluster{
		URL: "http://" + listen, MetricsURL: "http://" + metrics + "/metrics", RPCAddress: FreeAddress(t), WorkerAddress: FreeAddress(t),
		ServerData: filepath.Join(dir, "server"), WorkerData: filepath.Join(dir, "worker"), dir: dir, vaultArgs: options.VaultArgs,
	}
	if c.postgres, err = postgres.Start(context.Background(), filepath.Join(dir, "postgres")); err != nil {
		t.Fatal(errors.Join(err, os.RemoveAll(dir)))
	}
	c.DatabaseURL = c.postgres.URL()
	if c.DB, err = pgxpool.New(context.Background(), c.DatabaseURL); err != nil {
		t.Fatal(errors.Join(err, c.postgres.Stop(), os.RemoveAll(dir)))
	}
	c.Stripe = stripetest.Start(time.Now)
	c.Server = &Process{log: filepath.Join(dir, "server.log"), ready: c.serverReady, args: slices.Concat([]string{
		"server", "--data", c.ServerData, "--database-url", c.DatabaseURL, "--listen", listen, "--rpc-listen", c.RPCAddress,
		"--metrics-listen", metrics, "--backup-window", "1s", "--sandbox-domain", SandboxDomain,
		"--stripe-key", stripetest.Key, "--stripe-url", c.Stripe.URL, "--stripe-webhook-secret", stripetest.WebhookSecret,
	}, options.VaultArgs, options.ServerArgs)}
	c.Worker = &Process{log: filepath.Join(dir, "worker.log"), args: slices.Concat([]string{
		"worker", "--data", c.WorkerData, "--server", c.RPCAddress, "--listen", c.WorkerAddress, "--driver", drivers.QEMU,
		"--allow-emulation", "--volume-image", "--disk-overcommit", "100", "--pool", "1",
	}, options.WorkerArgs)}
	status := FreeAddress(t)
	c.WorkerStatusURL, c.Worker.args = "http://"+status, append(c.Worker.args, "--metrics-listen", status)
	c.Worker.ready = c.workerReady
	return c
}

// start readies the cluster for a test, which shows its logs if it fails.
func (c *Cluster) start(t testing.TB) {
	t.Helper()
	c.Server.showOnFailure(t)
	c.Worker.showOnFailure(t)
	c.revive(t)
}

// revive starts whichever process is not running.
func (c *Cluster) revive(t testing.TB) {
	t.Helper()
	if !c.Server.Running() {
		c.Server.Start(t)
	}
	if !c.Worker.Running() {
		c.AdminBilling(t, "setup")
		token := Output(t, append([]string{"admin", "join-token", "--data", c.ServerData}, c.vaultArgs...)...)
		c.Worker.Start(t, "--join-token", strings.TrimSpace(string(token)))
	}
}

// AdminBilling runs `paddock admin billing`, which must succeed, and returns its standard output.
func (c *Cluster) AdminBilling(t testing.TB, args ...string) []byte {
	t.Helper()
	return Output(t, slices.Concat([]string{"admin", "billing"}, args,
		[]string{"--database-url", c.DatabaseURL, "--stripe-key", stripetest.Key, "--stripe-url", c.Stripe.URL})...)
}

func (c *Cluster) serverReady() error {
	reply, err := http.Get(c.URL + "/readyz")
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return errors.New(reply.Status)
	}
	return nil
}

// workerReady waits for a heartbeat after this moment, from a node whose base template has booted.
func (c *Cluster) workerReady() error {
	since := time.Now()
	for range 30 {
		time.Sleep(50 * time.Millisecond)
		var node string
		err := c.DB.QueryRow(context.Background(),
			"SELECT id FROM nodes JOIN base_snapshots USING (base_build) WHERE seen_at > $1", since).Scan(&node)
		if !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
	}
	return errors.New("no worker with a base template has reported")
}

// Count returns the number that a query selects.
func (c *Cluster) Count(t testing.TB, query string, args ...any) (count int) {
	t.Helper()
	if err := c.DB.QueryRow(context.Background(), query, args...).Scan(&count); err != nil {
		t.Fatal(err)
	}
	return count
}

// AwaitSettled waits until every operation has ended, and the worker's VMs and
// the node's reservations are exactly those of the pool and the sandboxes in memory,
// and the host has no trace of any other VM.
func (c *Cluster) AwaitSettled(t testing.TB) {
	t.Helper()
	Eventually(t, "the cluster has settled", func() error {
		var open, live, placed, pooled, misreserved int
		err := c.DB.QueryRow(context.Background(), `SELECT
			(SELECT count(*) FROM operations WHERE ended_at IS NULL),
			(SELECT count(*) FROM sandboxes WHERE state IN ('creating', 'running', 'paused')),
			(SELECT count(*) FROM sandboxes WHERE node_id IS NOT NULL),
			(SELECT sum(pooled) FROM nodes),
			(SELECT sum(reserved_memory_mib + reserved_disk_mib) FROM nodes) -
				(SELECT coalesce(sum(reserved_memory_mib + reserved_disk_mib), 0) FROM sandboxes)`,
		).Scan(&open, &live, &placed, &pooled, &misreserved)
		if machines := len(Machines(c.WorkerData)); err == nil && (open != 0 || placed != live || machines != live+pooled || misreserved != 0) {
			err = fmt.Errorf("%d open operations, %d live and %d placed sandboxes, %d VMs of which %d pooled, %d MiB reserved for nothing",
				open, live, placed, machines, pooled, misreserved)
		}
		return errors.Join(err, Leaks(c.WorkerData))
	})
}

func (c *Cluster) close() error {
	err := errors.Join(c.Worker.stop(stopSignal), c.Server.stop(stopSignal))
	c.DB.Close()
	err = errors.Join(err, c.postgres.Stop(), c.Stripe.Close())
	if sweepErr := Sweep(c.WorkerData); sweepErr != nil {
		return errors.Join(err, sweepErr)
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}
