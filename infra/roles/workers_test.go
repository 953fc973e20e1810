package roles

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/egress/spool"
	"paddock/fleet/nodes"
	"paddock/fleet/residency"
	"paddock/fleet/workerpb"
	"paddock/secrets/ca"
	"paddock/tenants"
	"paddock/tenants/id"
)

func TestAWorkerGetsNothingOfASandboxElsewhere(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1, nil)
	ctx, registry := t.Context(), s.servers[0].nodes
	_, key := s.tenant()
	c := s.client(0, key)
	var rules wire.EgressRules
	check(json.Unmarshal([]byte(`{"default":"deny","allow":[{"host":"api.example.test","inject":{"Authorization":"${secret.token}"}}]}`), &rules))
	must(c.PutSecret(ctx, "token", client.SecretScope{}, wire.PutSecret{Value: "a-secret-value"}))
	must(c.PutEgressProfile(ctx, "api", rules))
	must(c.UpdateEgressSettings(ctx, wire.UpdateEgressSettings{DefaultProfile: "api"}))
	home := s.worker(nil)
	sandbox := s.create(c)
	must(c.Suspend(ctx, sandbox))
	must(c.Wake(ctx, sandbox, wire.Wake{}))
	stranger := s.worker(nil)
	var stored *workerpb.SnapshotRef
	var seq int64
	home.locked(func() { stored, seq = home.started, home.running[sandbox].GetSeq() })
	base := must(stranger.beat(ctx)).GetBase()

	// Each of these reports whether the worker got what it asked for.
	grows := func(query string, act func()) bool {
		before := s.count(query, sandbox)
		act()
		return s.count(query, sandbox) > before
	}
	asks := map[string]func(*stub) bool{
		"ResolveSecret": func(w *stub) bool {
			reply, _ := w.control.ResolveSecret(ctx, &workerpb.ResolveSecretRequest{SandboxId: sandbox, Name: "token"})
			return reply.GetValue() != ""
		},
		"SignDownload": func(w *stub) bool {
			_, err := w.download(ctx, stored)
			_, disguised := w.download(ctx, &workerpb.SnapshotRef{Id: base.GetId(), Manifest: stored.GetManifest()})
			return err == nil || disguised == nil
		},
		"Heartbeat": func(w *stub) bool {
			reply, _ := w.control.Heartbeat(ctx, &workerpb.HeartbeatRequest{
				Address: w.report.GetAddress(), Compat: w.report.GetCompat(), BaseBuild: "build", Vcpus: 4, MemoryMib: 1 << 14, DiskMib: 1 << 20,
				CachedSnapshotIds: []string{stored.GetId()}, PooledSnapshotIds: []string{stored.GetId()},
				Sandboxes: []*workerpb.SandboxReport{{Fence: &workerpb.Fence{SandboxId: sandbox, Seq: seq}, State: workerpb.SandboxReport_STATE_RUNNING}},
			})
			return len(reply.GetEgress())+len(reply.GetPools()) > 0 || bytes.Equal(reply.GetBase().GetOwnKey(), stored.GetOwnKey())
		},
		"AppendEgressLog": func(w *stub) bool {
			return grows("SELECT count(*) FROM egress_log WHERE sandbox_id = $1", func() {
				entries := must(json.Marshal([]spool.Entry{{Time: time.Now(), Sandbox: id.Sandbox(sandbox), Kind: spool.DNS, Decision: spool.Allow}}))
				_, _ = w.control.AppendEgressLog(ctx, &workerpb.AppendEgressLogRequest{Entries: entries})
			})
		},
		"ReportUsage": func(w *stub) bool {
			return grows("SELECT count(*) FROM usage_runs WHERE sandbox_id = $1", func() {
				run := &workerpb.UsageRun{SandboxId: sandbox, Id: string(id.New[id.Request]()), Seq: seq, ElapsedMillis: 1000}
				_, _ = usageClient(w.uplink).ReportUsage(ctx, &workerpb.ReportUsageRequest{Runs: []*workerpb.UsageRun{run}})
			})
		},
	}
	expect := func(who string, w *stub, granted ...string) {
		t.Helper()
		for name, ask := range asks {
			if got := ask(w); got != slices.Contains(granted, name) {
				t.Errorf("%s, %s: granted is %t", who, name, got)
			}
		}
	}
	all := []string{"ResolveSecret", "SignDownload", "Heartbeat", "AppendEgressLog", "ReportUsage"}
	expect("its own node", home, all...)
	expect("another node", stranger)

	// A new call needs a case here. The last three are about no tenant.
	covered := append([]string{"SignUpload", "Join", "Renew", "NeededCompats"}, all...)
	anonymous := newServers(s.workerOptions().Servers, ca.JoinConfig(home.identity.Fingerprint()), quiet)
	defer anonymous.close()
	for _, service := range []protoreflect.ServiceDescriptor{
		workerpb.File_fleet_workerpb_worker_proto.Services().ByName("ControlService"), workerpb.File_fleet_workerpb_usage_proto.Services().Get(0),
	} {
		for i := range service.Methods().Len() {
			name := string(service.Methods().Get(i).Name())
			if !slices.Contains(covered, name) {
				t.Errorf("%s is not tested", name)
			}
			if _, err := transfer(ctx, anonymous, http.MethodPost, fmt.Sprintf("https://%s/%s/%s", workerpb.ServerHost, service.FullName(), name), ""); name != "Join" {
				wantError(t, name+" with no certificate", err, "certificate is needed")
			}
		}
	}
	url := must(home.control.SignDownload(ctx, &workerpb.SignDownloadRequest{SnapshotId: stored.GetId(), Names: []string{stored.GetManifest()}})).GetObjects()[0].GetUrl()
	_, err := transfer(ctx, anonymous, http.MethodGet, url, "")
	wantError(t, "a signed URL with no certificate", err, "certificate is needed")

	intrusions := make(chan error, 1)
	home.locked(func() {
		home.onCapture = func() {
			var pending string
			check(s.db.System().QueryRow(ctx, "SELECT id FROM snapshots WHERE manifest = '' AND tenant_id IS NOT NULL").Scan(&pending))
			_, err := stranger.control.SignUpload(ctx, &workerpb.SignUploadRequest{SnapshotId: pending, Kind: "pack", Count: 1})
			intrusions <- err
		}
	})
	must(c.Suspend(ctx, sandbox))
	wantError(t, "writing to another node's snapshot", <-intrusions, "is not being taken on node")

	// A node that the sandbox has left may still deliver what it recorded, and nothing of a later run.
	check(registry.SetIntent(ctx, home.node, nodes.Cordoned))
	must(c.Wake(ctx, sandbox, wire.Wake{}))
	stranger.locked(func() { stored = stranger.started })
	expect("its former node", home, "AppendEgressLog", "ReportUsage")
	stranger.locked(func() { seq = stranger.running[sandbox].GetSeq() })
	expect("its former node, of a later run", home, "AppendEgressLog")
	expect("its new node", stranger, all...)
	check(registry.Revoke(ctx, stranger.node))
	expect("a revoked node", stranger)
}

func TestAPinnedTenantKeepsToItsNodesAndBucket(t *testing.T) {
	t.Parallel()
	own := t.TempDir()
	s := newSite(t, 1, func(o *ServerOptions) { o.TenantBuckets = map[string]string{"eu": "file://" + own} })
	ctx := t.Context()
	objects := func(folder string) int { return len(must(os.ReadDir(folder))) }
	elsewhere, inside := s.worker(nil), s.worker(map[string]string{"region": "eu", "rack": "1"})
	tenant, key := s.tenant()
	c, pin := s.client(0, key), residency.Pin{Labels: map[string]string{"region": "eu"}, Bucket: "eu"}
	set := func(pin residency.Pin) error { return residency.Set(ctx, s.db, tenants.Operator(tenant), pin) }
	wantError(t, "an unknown bucket", set(residency.Pin{Bucket: "ue"}), `the buckets are ["default" "eu"]`)
	wantError(t, "a bad label", set(residency.Pin{Labels: map[string]string{"a": "\x00"}}), "NUL")
	check(set(pin))

	shared := filepath.Join(s.options.Data, "bucket")
	before := objects(shared)
	sandboxes := []string{s.create(c), s.create(c)}
	for _, sandbox := range sandboxes {
		must(c.Suspend(ctx, sandbox))
		must(c.Wake(ctx, sandbox, wire.Wake{})) // which reads the platform's pack too
		if !inside.runs(sandbox) || elsewhere.runs(sandbox) {
			t.Error("a sandbox is outside its pin")
		}
	}
	upload := must(c.UploadForBuild(ctx, strings.NewReader("an archive"), 10))
	if objects(own) != 5 || objects(shared) > before {
		t.Errorf("the tenant's bucket has %d objects, and the shared one went from %d to %d", objects(own), before, objects(shared))
	}
	var row string
	check(s.db.System().QueryRow(ctx, "SELECT id FROM build_uploads WHERE hash = $1", upload).Scan(&row))
	part := must(s.servers[0].snapshots.SignUploadParts(ctx, tenant, row)).GetPartUrls()[0]
	must(transfer(ctx, inside.uplink, http.MethodGet, part, ""))
	_, err := transfer(ctx, inside.uplink, http.MethodGet, strings.Replace(part, "/buckets/eu/", "/bucket/", 1), "")
	wantError(t, "a URL for another bucket", err, "not signed")

	check(set(pin))
	wantError(t, "a change of bucket", set(residency.Pin{Labels: pin.Labels}), "has 2 sandboxes")
	wantError(t, "a change of labels", set(residency.Pin{Bucket: "eu"}), "has 2 sandboxes")
	forgetful := s.options
	forgetful.TenantBuckets = nil
	_, err = StartServer(ctx, forgetful)
	wantError(t, "a server without the bucket", err, `pinned to the buckets ["eu"]`)

	for _, sandbox := range sandboxes {
		must(c.Delete(ctx, sandbox))
	}
	must(s.db.System().Exec(ctx, "DELETE FROM build_uploads"))
	eventually(t, "the tenant's bucket is collected", func() bool {
		check(s.servers[0].snapshots.Collect(ctx))
		return objects(own) == 0
	})
	check(set(residency.Pin{}))
}

func TestAnOlderVMMIsUsedWhileASnapshotNeedsIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1, nil)
	ctx, w := t.Context(), s.worker(nil)
	_, key := s.tenant()
	c := s.client(0, key, client.WithoutRetries())
	sandbox := s.create(c)
	must(c.Suspend(ctx, sandbox))
	upgrade := func(older ...string) {
		w.locked(func() { w.report.Compat, w.report.OlderCompats = &workerpb.Compat{Key: "newer"}, older })
		eventually(t, "the report has arrived", func() bool {
			return s.count("SELECT count(*) FROM nodes WHERE compat = 'newer' AND cardinality(older_compats) = $1", len(older)) == 1
		})
	}
	needed := func() []string {
		return must(w.control.NeededCompats(ctx, &workerpb.CompatKeys{Keys: []string{"ancient", "new"}})).GetKeys()
	}
	upgrade()
	_, err := c.Wake(ctx, sandbox, wire.Wake{})
	wantError(t, "a wake with no VMM for it", err, "no worker can restore")
	upgrade("ancient", "new")
	must(c.Wake(ctx, sandbox, wire.Wake{}))
	if got := needed(); !slices.Equal(got, []string{"new"}) {
		t.Errorf("needed are %q", got)
	}
	must(c.Delete(ctx, sandbox))
	if got := needed(); len(got) > 0 {
		t.Errorf("with no sandbox, needed are %q", got)
	}
}
