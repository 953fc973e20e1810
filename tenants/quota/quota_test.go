package quota_test

import (
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"paddock/infra/postgres/pgtest"
	"paddock/migrations"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/directory"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func TestRequestsAreLimitedAcrossServers(t *testing.T) {
	t.Parallel()
	const limit = 300
	ctx, database := t.Context(), pgtest.New(t)
	all, log := directory.New(database), audit.New(database)
	caller := tenants.Operator(must(all.Ensure(ctx, "busy", tenants.Free))(t).ID)
	check(t, all.SetLimits(ctx, caller, quota.Limits{quota.RequestsPerMinute: limit}, nil))
	servers := []*quota.Service{quota.New(database, log), quota.New(database, log)}
	var admitted atomic.Int32
	var clients sync.WaitGroup
	for i := range 8 {
		clients.Go(func() {
			for range limit {
				if servers[i%2].AdmitRequest(ctx, caller) == nil {
					admitted.Add(1)
				}
			}
		})
	}
	clients.Wait()
	if admitted.Load() != limit {
		t.Errorf("%d requests were admitted, want %d", admitted.Load(), limit)
	}
	refusal := fault.From(servers[0].AdmitRequest(ctx, caller))
	wantError(t, refusal, "requests_per_minute is 300 (plan free): 300 were made in this minute; wait")
	if refusal.Kind != fault.Limited || refusal.Wait <= 0 || refusal.Wait > time.Minute {
		t.Errorf("the refusal is %#v", refusal)
	}
	if logged := must(log.List(ctx, caller, audit.Filter{Action: "request.admit"}, 0))(t).Items; len(logged) != len(servers) {
		t.Errorf("%d refusals were audited, want one for each server", len(logged))
	}
	check(t, servers[0].AdmitRequest(ctx, tenants.Operator(must(all.Ensure(ctx, "quiet", tenants.Free))(t).ID)))

	must(database.System().Exec(ctx, "UPDATE request_windows SET since = since - interval '1 minute'"))(t)
	check(t, quota.New(database, log).AdmitRequest(ctx, caller))
}

func TestPlansAndOverridesMakeTheTerms(t *testing.T) {
	t.Parallel()
	ctx, database := t.Context(), pgtest.New(t)
	all := directory.New(database)
	_, err := all.Ensure(ctx, "early", "team")
	wantError(t, err, "the plans are free, pro, enterprise")
	check(t, quota.StorePlans(ctx, database, must(quota.ParsePlans([]byte(samplePlans)))(t)))
	by := tenants.Operator(must(all.Ensure(ctx, "acme", "team"))(t).ID)
	wantError(t, quota.StorePlans(ctx, database, quota.DefaultPlans()), `tenants are on the plan "team"`)

	wantLimits := func(sandboxes, vcpus int64) {
		t.Helper()
		if limits := must(all.Status(ctx, by.Tenant))(t).Limits; limits.Of(quota.Sandboxes) != sandboxes || limits.Of(quota.VCPUs) != vcpus {
			t.Errorf("the limits are %v, want %d sandboxes and %d vCPUs", limits, sandboxes, vcpus)
		}
	}
	wantLimits(25, quota.Unlimited)
	check(t, all.SetLimits(ctx, by, quota.Limits{quota.Sandboxes: quota.Unlimited, quota.VCPUs: 7}, nil))
	check(t, all.SetPlan(ctx, by, tenants.Free))
	wantLimits(quota.Unlimited, 7)
	check(t, all.SetLimits(ctx, by, nil, []quota.Limit{quota.Sandboxes}))
	wantError(t, all.SetLimits(ctx, by, quota.Limits{quota.VCPUs: 1, "cores": 1}, nil), `"cores" is not a limit`)
	wantError(t, all.SetLimits(ctx, by, quota.Limits{quota.VCPUs: -1}, nil), "vcpus must be")
	wantError(t, all.SetPlan(ctx, by, "gold"), `"gold" is not a plan`)
	wantError(t, all.Freeze(ctx, tenants.Operator(id.New[id.Tenant]())), "no such tenant")
	wantLimits(3, 7)

	var done []string
	for _, e := range must(audit.New(database).List(ctx, by, audit.Filter{After: 1}, 0))(t).Items {
		done = append(done, e.Action+" "+e.Target)
	}
	if diff := cmp.Diff([]string{"tenant.limits sandboxes=unlimited vcpus=7", "tenant.plan free", "tenant.limits sandboxes=plan"}, done); diff != "" {
		t.Errorf("the audit log (-want +got):\n%s", diff)
	}
}

func TestAnUpgradeCountsWhatTenantsHave(t *testing.T) {
	t.Parallel()
	const lastWithoutQuotas = 4
	ctx, url, tenant := t.Context(), pgtest.EmptyURL(t), id.New[id.Tenant]()
	old := stdlib.OpenDB(*must(pgx.ParseConfig(url))(t))
	defer old.Close()
	provider := must(goose.NewProvider(goose.DialectPostgres, old, migrations.Files, goose.WithDisableGlobalRegistry(true)))(t)
	must(provider.UpTo(ctx, lastWithoutQuotas))(t)
	must(old.ExecContext(ctx, strings.ReplaceAll(`
		INSERT INTO tenants (id, name, plan) VALUES ('TENANT', 'old', 'pro');
		INSERT INTO nodes (id, address, compat, host_kernel, base_build, vcpus, memory_mib, disk_mib, overhead_mib, disk_low, pooled, seen_at)
		VALUES ('node', '', '', '', '', 8, 0, 0, 0, false, 0, now());
		INSERT INTO bucket_objects (name, bucket) SELECT unnest('{m0,p0,m1,p1,m2,p2}'::text[]), '';
		INSERT INTO snapshots (id, tenant_id, node_id, bucket, manifest, vcpus, memory_mib, disk_mib, stored_bytes, created_at) VALUES
			('base', NULL, 'node', '', 'm0', 1, 1, 1, 9000, now()),
			('first', 'TENANT', 'node', '', 'm1', 1, 1, 1, 1000, now()), ('second', 'TENANT', 'node', '', 'm2', 1, 1, 1, 1200, now() + '1s');
		INSERT INTO citations (snapshot_id, tenant_id, name)
		SELECT id, tenant_id, unnest(CASE id WHEN 'base' THEN '{m0,p0}' WHEN 'first' THEN '{m1,p0,p1}' ELSE '{m2,p0,p1,p2}' END::text[]) FROM snapshots;
		INSERT INTO sandboxes (id, tenant_id, state, seq, template, vcpus, memory_mib, disk_mib, env, labels, node_id, reserved_memory_mib,
			reserved_disk_mib, snapshot_id, generation, timing, schedule, end_reason, created_at, ended_at)
		SELECT id, 'TENANT', state, 1, 'base', 2, 1024, 4096, '{}', '{}', node, 0, 0, snapshot, 1, '{}', '{}', '', now(), ended FROM (VALUES
			('a', 'running', 'node', NULL, NULL), ('b', 'paused', 'node', NULL, NULL), ('c', 'deleted', 'node', NULL, now()),
			('d', 'suspended', NULL, 'first', NULL), ('e', 'suspended', NULL, 'second', NULL)) AS v (id, state, node, snapshot, ended)`,
		"TENANT", string(tenant))))(t)

	database := must(db.Open(ctx, url))(t)
	defer database.Close()
	status := must(quota.StatusOf(ctx, database.System(), tenant))(t)
	want := map[quota.Limit]int64{
		quota.Sandboxes: 2, quota.VCPUs: 4, quota.MemoryMiB: 2048, quota.StoredBytes: 1200,
		quota.Builds: 0, quota.CreatesPerMinute: 0, quota.RequestsPerMinute: 0,
	}
	if diff := cmp.Diff(want, status.Used); diff != "" || status.Plan.Name != tenants.Pro {
		t.Errorf("on the plan %s, in use (-want +got):\n%s", status.Plan.Name, diff)
	}
}
