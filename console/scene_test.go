package console_test

import (
	"encoding/json"
	"net"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/egress/egresslog"
	"paddock/egress/spool"
	"paddock/fleet"
	"paddock/tenants/audit"
	"paddock/tenants/id"
	"paddock/tenants/usage"
)

// The rig has no worker, so these write what one would have left in the database.

// past describes a sandbox. Its zero value is one that runs, under the profile packages.
type past struct {
	state                     fleet.State
	template, subject, egress string
	parent                    string
	labels                    map[string]string
	age, took                 time.Duration // since its create, and of it
}

func or[T comparable](value, otherwise T) T {
	if value == *new(T) {
		return otherwise
	}
	return value
}

func (v *visitor) hadSandbox(p past) string {
	v.t.Helper()
	sandbox, created := string(id.New[id.Sandbox]()), time.Now().Add(-p.age)
	if p.labels == nil {
		p.labels = map[string]string{}
	}
	v.sql(`INSERT INTO sandboxes (id, tenant_id, subject, state, seq, template, vcpus, memory_mib, disk_mib, env, labels, reserved_memory_mib, reserved_disk_mib,
			parent_id, generation, timing, schedule, end_reason, created_at, ended_at, egress)
		VALUES ($1, $2, $3, $4, 1, $5, 2, 1024, 4096, '{}', $6, 0, 0, nullif($7, ''), 1, '{"timeout": 3600000000000, "on_timeout": "suspend"}', $8,
			CASE $4 WHEN 'deleted' THEN 'timeout' WHEN 'failed' THEN 'vm_crashed' ELSE '' END, $9, CASE WHEN $4 IN ('deleted', 'failed') THEN now() END, $10)`,
		sandbox, v.teamID(), p.subject, string(or(p.state, fleet.Running)), or(p.template, "base"), must(json.Marshal(p.labels)), p.parent,
		must(json.Marshal(fleet.Schedule{Deadline: created.Add(8 * time.Hour)})), created, or(p.egress, `{"profile": "packages"}`))
	v.sql(`INSERT INTO sandbox_events (sandbox_id, tenant_id, subject, time, state, cause) VALUES ($1, $2, $3, $4, $5, 'create')`,
		sandbox, v.teamID(), p.subject, created, string(or(p.state, fleet.Running)))
	if state := or(p.state, fleet.Running); state == fleet.Running || state == fleet.Paused { // as its place on a node would
		v.sql("UPDATE quotas SET sandboxes = sandboxes + 1, vcpus = vcpus + 2, memory_mib = memory_mib + 1024 WHERE tenant_id = $1", v.teamID())
	}
	if p.took > 0 {
		v.sql(`INSERT INTO operations (id, tenant_id, sandbox_id, kind, caller, params, outcome, retry_at, created_at, ended_at)
			VALUES ($1, $2, $3, 'create', '{}', '{}', '{}', now(), $4, $5)`, id.New[id.Operation](), v.teamID(), sandbox, created, created.Add(p.took))
	}
	return sandbox
}

// hadNode adds a node whose address is a socket of the test's own, which hangs up.
func (r *rig) hadNode(silence time.Duration, reservedMiB int) string {
	listener, node := must(net.Listen("tcp", "127.0.0.1:0")), string(id.New[id.Node]())
	r.t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	r.sql(`INSERT INTO nodes (id, address, compat, host_kernel, base_build, vcpus, memory_mib, disk_mib, overhead_mib, reserved_memory_mib, reserved_disk_mib, disk_low, pooled, seen_at)
		VALUES ($1, $2, 'firecracker', '6.12', 'build', 64, 262144, 3145728, 192, $3::int, 4 * $3::int, false, 8, $4)`, node, listener.Addr().String(), reservedMiB, time.Now().Add(-silence))
	return node
}

// withSnapshot runs a statement whose last parameter is a new snapshot. The server would collect one that stood alone for a moment.
func (v *visitor) withSnapshot(statement string, args ...any) {
	v.t.Helper()
	node, snapshot := v.text("SELECT coalesce(min(id), '') FROM nodes"), id.New[id.Snapshot]()
	if node == "" {
		node = v.hadNode(time.Hour, 0)
	}
	err := v.db.AsSystem(v.t.Context(), func(tx pgx.Tx) error {
		_, err := tx.Exec(v.t.Context(), `INSERT INTO snapshots (id, tenant_id, node_id, bucket, manifest, vcpus, memory_mib, disk_mib, stored_bytes)
			VALUES ($1, $2, $3, '', 'manifest', 2, 1024, 4096, 900000000)`, snapshot, v.teamID(), node)
		if err == nil {
			_, err = tx.Exec(v.t.Context(), statement, append(args, snapshot)...)
		}
		return err
	})
	if err != nil {
		v.t.Fatal(err)
	}
}

func (v *visitor) hadCheckpoint(sandbox, name string, age time.Duration) string {
	checkpoint := string(id.New[id.Checkpoint]())
	v.withSnapshot(`INSERT INTO checkpoints (id, tenant_id, sandbox_id, name, rolling, template, env, snapshot_id, created_at) VALUES ($1, $2, $3, $4, false, 'base', '{}', $6, $5)`,
		checkpoint, v.teamID(), sandbox, name, time.Now().Add(-age))
	return checkpoint
}

func (v *visitor) hadBuild(name, state string, age time.Duration) (template, build string) {
	build = string(id.New[id.Build]())
	v.sql(`INSERT INTO templates (id, tenant_id, name, created_at, updated_at) VALUES ($1, $2, $3, $4, $4) ON CONFLICT DO NOTHING`, id.New[id.Template](), v.teamID(), name, time.Now().Add(-age))
	template = v.text("SELECT id FROM templates WHERE tenant_id = $1 AND name = $2", v.teamID(), name)
	v.withSnapshot(`INSERT INTO builds (id, tenant_id, template_id, state, tags, vcpus, memory_mib, disk_mib, lease_until, snapshot_id, config, created_at, started_at, ended_at)
		VALUES ($1, $2, $3, $4, '{default}', 2, 1024, 4096, now() + interval '1 day', $6, '{"version": 1}', $5, $5, CASE WHEN $4 <> 'running' THEN $5::timestamptz + interval '47 s' END)`,
		build, v.teamID(), template, state, time.Now().Add(-age))
	if state == "succeeded" {
		v.sql(`INSERT INTO template_tags (template_id, tag, tenant_id, build_id) VALUES ($1, 'default', $2, $3) ON CONFLICT (template_id, tag) DO UPDATE SET build_id = $3`, template, v.teamID(), build)
	}
	return template, build
}

func (v *visitor) buildSaid(build, level string, lines ...string) {
	for _, line := range lines {
		v.sql(`WITH b AS (UPDATE builds SET log_lines = log_lines + 1 WHERE id = $1 RETURNING *)
			INSERT INTO build_lines (build_id, n, tenant_id, level, step, text) SELECT id, log_lines - 1, tenant_id, $2, 1, $3 FROM b`, build, level, line)
	}
}

// hadTraffic logs an entry, by default a denied request over TLS, and returns the address that offers to allow it.
func (v *visitor) hadTraffic(sandbox string, e spool.Entry) string {
	v.t.Helper()
	e.ID, e.Sandbox, e.Time, e.Kind = spool.NewID(), id.Sandbox(sandbox), or(e.Time, time.Now()), or(e.Kind, spool.HTTP)
	e.Decision, e.Profile, e.Rule, e.Reason = or(e.Decision, spool.Deny), or(e.Profile, "packages"), or(e.Rule, "default"), or(e.Reason, "no rule allows this host")
	if e.Kind != spool.DNS {
		e.Port = or(e.Port, 443)
	}
	if err := egresslog.New(v.db, audit.New(v.db)).Append(v.t.Context(), []egresslog.Entry{{Entry: e, Tenant: id.Tenant(v.teamID())}}); err != nil {
		v.t.Fatal(err)
	}
	return v.team + "/egress/log/" + sandbox + "/" + e.ID
}

func (v *visitor) used(sandbox string, labels map[string]string, at time.Time, totals usage.Totals) {
	v.t.Helper()
	source := usage.Source{Tenant: id.Tenant(v.teamID()), Sandbox: id.Sandbox(sandbox), Template: "base", Labels: labels}
	err := v.db.AsSystem(v.t.Context(), func(tx pgx.Tx) error {
		return usage.Append(v.t.Context(), tx, usage.Entry{Source: source, From: at, To: at, Totals: totals})
	})
	if err != nil {
		v.t.Fatal(err)
	}
}
