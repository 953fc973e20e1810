package rig

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/fleet/workerpb"
	"paddock/infra/roles"
	"paddock/tenants"
	"paddock/tenants/directory"
	"paddock/tenants/id"
)

const (
	// seedTenants own the sandboxes that a fleet starts with. Each node has some of tenantsPerNode.
	seedTenants, tenantsPerNode = 100, 20
	// seedEgressVersion is what a new sandbox of a new tenant has.
	seedEgressVersion = 4
	setUpAtOnce       = 2
)

// FleetSize is what a fleet starts with.
type FleetSize struct{ Workers, Sandboxes int }

// Fleet is a real PostgreSQL and a real server, with simulated workers.
type Fleet struct {
	// Database gives PostgreSQL's version and its settings for durability.
	Database string

	paddock *Paddock
	workers []*simulatedWorker
	tenants int

	heartbeats, usageReports, failures atomic.Int64
}

// Traffic counts the calls that the workers have made by themselves.
type Traffic struct{ Heartbeats, Brief, UsageReports, Failures int64 }

// StartFleet returns once every worker is reporting, has reported its usage once, and the tables are analysed.
func StartFleet(ctx context.Context, dir string, server roles.ServerOptions, size FleetSize) (_ *Fleet, err error) {
	p := &Paddock{config: Config{Dir: dir, Roles: roles.DevOptions{Server: server}}}
	f := &Fleet{paddock: p}
	defer p.undo.OnError(&err)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	p.undo.Add(func() error { return os.RemoveAll(dir) })
	log, err := os.Create(filepath.Join(dir, "roles.log"))
	if err != nil {
		return nil, err
	}
	p.undo.Add(log.Close)
	p.config.Roles.Server.Log = slog.New(slog.NewJSONHandler(log, nil))
	for _, start := range []func(context.Context) error{p.startDatabase, p.startServer} {
		if err := start(ctx); err != nil {
			return nil, err
		}
	}
	f.Database = p.Database
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	p.undo.Add(func() (err error) {
		stop()
		running.Wait()
		for _, w := range f.workers {
			err = errors.Join(err, w.undo.Run())
		}
		return err
	})
	if err := f.populate(ctx, size, func(w *simulatedWorker) {
		running.Go(func() {
			repeat(life, func() time.Duration { return workerpb.HeartbeatInterval }, w.beat, f.count(&f.heartbeats))
		})
	}); err != nil {
		return nil, err
	}
	if err := f.settle(ctx); err != nil {
		return nil, err
	}
	for _, w := range f.workers {
		running.Go(func() { repeat(life, w.meter.Period, w.meter.Report, f.count(&f.usageReports)) })
	}
	return f, nil
}

// Close stops everything, and removes the fleet's folder.
func (f *Fleet) Close() error { return f.paddock.Close() }

// DatabaseURL is for the superuser.
func (f *Fleet) DatabaseURL() string { return f.paddock.config.Roles.Server.DatabaseURL }

// Traffic returns the counts so far.
func (f *Fleet) Traffic() Traffic {
	t := Traffic{Heartbeats: f.heartbeats.Load(), UsageReports: f.usageReports.Load(), Failures: f.failures.Load()}
	for _, w := range f.workers {
		t.Brief += w.brief.Load()
	}
	return t
}

func (f *Fleet) count(calls *atomic.Int64) func(error) {
	return func(err error) {
		if calls.Add(1); err != nil {
			f.failures.Add(1)
		}
	}
}

// NewTenant returns a client, which makes each request once, of a tenant that has no limits.
func (f *Fleet) NewTenant(ctx context.Context) (*client.Client, error) {
	f.tenants++
	_, key, err := directory.New(f.paddock.db).Create(ctx, fmt.Sprint("caller ", f.tenants), tenants.Enterprise)
	if err != nil {
		return nil, err
	}
	return client.New(f.paddock.URL, key.Secret.Reveal(), client.WithoutRetries())
}

// Create makes a sandbox that outlasts the run.
func Create(ctx context.Context, c *client.Client) (wire.Operation, error) {
	return c.Create(ctx, wire.CreateSandbox{Timing: wire.Timing{TimeoutSeconds: new(int64(time.Hour / time.Second))}})
}

// Running counts the sandboxes that the database has running, and fails unless the workers have as many.
func (f *Fleet) Running(ctx context.Context) (rows int, err error) {
	if err := f.paddock.db.System().QueryRow(ctx, `SELECT count(*) FROM sandboxes WHERE state = 'running'`).Scan(&rows); err != nil {
		return 0, err
	}
	started := 0
	for _, w := range f.workers {
		w.mu.Lock()
		started += len(w.sandboxes)
		w.mu.Unlock()
	}
	if started != rows {
		err = fmt.Errorf("the database has %d running sandboxes, and the workers %d", rows, started)
	}
	return rows, err
}

// populate adds the workers. The first gets a sandbox through the API, of whose rows all others are copies.
func (f *Fleet) populate(ctx context.Context, size FleetSize, run func(*simulatedWorker)) error {
	p, server := f.paddock, f.paddock.config.Roles.Server
	token, err := roles.JoinToken(ctx, server.Data, server.Vault, patience)
	if err != nil {
		return err
	}
	owners := make([]string, seedTenants)
	for i := range min(seedTenants, size.Sandboxes) {
		tenant, err := directory.New(p.db).Ensure(ctx, fmt.Sprint("owner ", i), tenants.Enterprise)
		if err != nil {
			return err
		}
		owners[i] = string(tenant.ID)
	}
	var model wire.Operation
	for i := range size.Workers {
		w, err := startSimulatedWorker(ctx, p.config.Dir, p.config.Roles.Worker.Servers[0], token, server.Log)
		if err != nil {
			return fmt.Errorf("start a simulated worker: %w", err)
		}
		if f.workers = append(f.workers, w); i == 0 {
			if model, err = Create(ctx, p.Client); err != nil {
				return err
			}
		}
		var sandboxes, theirs []string
		for n := range size.Sandboxes / size.Workers {
			sandboxes, theirs = append(sandboxes, string(id.New[id.Sandbox]())), append(theirs, owners[(i+n%tenantsPerNode)%min(seedTenants, size.Sandboxes)])
			w.add(&workerpb.Fence{SandboxId: sandboxes[n], Seq: 1}, seedEgressVersion)
		}
		if _, err := p.db.System().Exec(ctx, copySandbox, model.SandboxID, w.node, sandboxes, theirs); err != nil {
			return fmt.Errorf("copy a sandbox's rows: %w", err)
		}
		run(w)
	}
	return nil
}

// copySandbox copies the sandbox $1, its operation and its events to the node $2, with the IDs $3 and the tenants $4.
const copySandbox = `
WITH copies AS (
    SELECT * FROM unnest($3::text[], $4::text[]) AS c (id, tenant)
), placed AS (
    INSERT INTO sandboxes SELECT copy.* FROM sandboxes s, copies c,
        jsonb_populate_record(s, jsonb_build_object('id', c.id, 'tenant_id', c.tenant, 'node_id', $2::text, 'created_at', now())) copy
    WHERE s.id = $1 RETURNING reserved_memory_mib, reserved_disk_mib
), created AS (
    INSERT INTO operations SELECT copy.* FROM operations o, copies c,
        jsonb_populate_record(o, jsonb_build_object('id', 'op' || substr(c.id, 3), 'tenant_id', c.tenant, 'sandbox_id', c.id)) copy
    WHERE o.sandbox_id = $1
), noted AS (
    INSERT INTO sandbox_events (sandbox_id, tenant_id, time, state, cause)
    SELECT c.id, c.tenant, e.time, e.state, e.cause FROM sandbox_events e, copies c WHERE e.sandbox_id = $1
)
UPDATE nodes SET (reserved_memory_mib, reserved_disk_mib) = (
    SELECT nodes.reserved_memory_mib + coalesce(sum(placed.reserved_memory_mib), 0), nodes.reserved_disk_mib + coalesce(sum(placed.reserved_disk_mib), 0) FROM placed)
WHERE id = $2`

// settle brings the database to where it would be after running for a while.
func (f *Fleet) settle(ctx context.Context) error {
	if err := f.Maintain(ctx); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(setUpAtOnce)
	for _, w := range f.workers {
		group.Go(func() error { return w.meter.Report(groupCtx) })
	}
	return errors.Join(group.Wait(), f.Maintain(ctx))
}

// Maintain does now what PostgreSQL would soon do by itself after a bulk load, as pgbench's set-up does too.
func (f *Fleet) Maintain(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, f.DatabaseURL())
	if err != nil {
		return err
	}
	_, vacuumErr := conn.Exec(ctx, "VACUUM ANALYZE")
	_, checkpointErr := conn.Exec(ctx, "CHECKPOINT")
	return errors.Join(vacuumErr, checkpointErr, conn.Close(ctx))
}
