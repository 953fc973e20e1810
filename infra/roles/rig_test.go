package roles

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/fleet/nodes"
	"paddock/fleet/workerpb"
	"paddock/infra/postgres/pgtest"
	"paddock/secrets/ca"
	"paddock/tenants"
	"paddock/tenants/db"
	"paddock/tenants/directory"
	"paddock/tenants/id"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

const patience = time.Minute

var quiet = slog.New(slog.DiscardHandler)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

func wantError(t *testing.T, what string, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("%s: got %v, want %q", what, err, words)
	}
}

// site is real servers on one database, secret store and bucket.
type site struct {
	t       *testing.T
	db      *db.DB
	options ServerOptions
	servers []*Server
	agent   string // the address to which every tunnel leads
}

func newSite(t *testing.T, servers int, adjust func(*ServerOptions)) *site {
	s := &site{t: t, options: ServerOptions{
		Data: t.TempDir(), Listen: anyLoopback, RPCListen: anyLoopback, DatabaseURL: pgtest.URL(t) + "&pool_max_conns=6",
		AuditRetention: time.Hour, EgressLogRetention: time.Hour, LostAfter: nodes.DefaultLostAfter, Log: quiet,
	}}
	if adjust != nil {
		adjust(&s.options)
	}
	s.db = must(db.Open(t.Context(), s.options.DatabaseURL))
	t.Cleanup(s.db.Close)
	for range servers {
		server := must(StartServer(t.Context(), s.options))
		t.Cleanup(func() {
			server.options.DrainDelay, server.options.DrainTimeout = 0, 0
			check(server.Close())
		})
		s.servers = append(s.servers, server)
	}
	return s
}

func (s *site) count(query string, args ...any) (n int) {
	check(s.db.System().QueryRow(s.t.Context(), query, args...).Scan(&n))
	return n
}

func (s *site) tenant() (id.Tenant, string) {
	tenant, key, err := directory.New(s.db).Create(s.t.Context(), "t"+strings.ToLower(rand.Text()), tenants.Enterprise)
	check(err)
	return tenant.ID, key.Secret.Reveal()
}

func (s *site) client(server int, key string, options ...client.Option) *client.Client {
	c := must(client.New("http://"+s.servers[server].Address.String(), key, options...))
	s.t.Cleanup(c.Close)
	return c
}

func (s *site) create(c *client.Client) string {
	return *must(c.Create(s.t.Context(), wire.CreateSandbox{})).SandboxID
}

func (s *site) workerOptions() WorkerOptions {
	o := WorkerOptions{Data: s.t.TempDir(), JoinToken: s.servers[0].trust.joinToken(time.Hour), Log: quiet}
	for _, server := range s.servers {
		o.Servers = append(o.Servers, server.RPCAddress.String())
	}
	return o
}

// stub is a worker's real certificate, uplink and listener, with no VMs behind them.
type stub struct {
	workerpb.UnimplementedWorkerServiceHandler
	site     *site
	node     id.Node
	identity *ca.Identity
	uplink   *servers
	control  workerpb.ControlServiceClient

	mu        sync.Mutex
	report    *workerpb.HeartbeatRequest
	running   map[string]*workerpb.Fence
	tunnels   []net.Conn
	started   *workerpb.SnapshotRef // by the last Start
	onCapture func()
	onStart   func()
}

func (s *site) worker(labels map[string]string) *stub {
	o, stop := s.workerOptions(), &closers{}
	s.t.Cleanup(func() { check(stop.close()) })
	w := &stub{site: s, identity: must(nodeIdentity(s.t.Context(), o)), running: map[string]*workerpb.Fence{}}
	w.node, w.uplink = w.identity.Node(), newServers(o.Servers, w.identity.DialServer(), quiet)
	w.control = controlClient(w.uplink)
	stop.addVoid(w.uplink.close)
	stop.keepCertified(o, w.identity, w.uplink)
	mux := http.NewServeMux()
	mux.Handle(workerpb.NewWorkerServiceHandler(w))
	mux.HandleFunc(workerpb.TunnelPath, w.tunnel)
	listener := must(stop.listen(anyLoopback, ""))
	stop.serve(listener, w.identity.AcceptServers(), mux, quiet)
	stop.addVoid(w.cutTunnels)
	w.report = &workerpb.HeartbeatRequest{
		Address: listener.Addr().String(), Compat: &workerpb.Compat{Key: "new"}, BaseBuild: "build", Vcpus: 4, MemoryMib: 1 << 14, DiskMib: 1 << 20, Labels: labels,
	}
	stop.every(100*time.Millisecond, "report", quiet, func(ctx context.Context) error {
		_, err := w.beat(ctx)
		return err
	})
	must(w.beat(s.t.Context()))
	eventually(s.t, "the base template is stored", func() bool { return s.count("SELECT count(*) FROM base_snapshots") > 0 })
	return w
}

func (w *stub) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *stub) beat(ctx context.Context) (*workerpb.HeartbeatResponse, error) {
	w.mu.Lock()
	r := w.report
	request := &workerpb.HeartbeatRequest{
		Address: r.Address, Compat: r.Compat, OlderCompats: r.OlderCompats, BaseBuild: r.BaseBuild, Vcpus: r.Vcpus, MemoryMib: r.MemoryMib, DiskMib: r.DiskMib, Labels: r.Labels,
	}
	for _, fence := range w.running {
		request.Sandboxes = append(request.Sandboxes, &workerpb.SandboxReport{Fence: fence, State: workerpb.SandboxReport_STATE_RUNNING})
	}
	w.mu.Unlock()
	return w.control.Heartbeat(ctx, request)
}

// transfer follows a signed URL.
func transfer(ctx context.Context, by http.RoundTripper, method, url, body string) (string, error) {
	reply, err := by.RoundTrip(must(http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))))
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", reply.Status, text)
	}
	return string(text), err
}

// upload stores a manifest that holds the names of the packs that it cites: one of its own, and its parent's.
func (w *stub) upload(ctx context.Context, target, parent *workerpb.SnapshotRef) (*workerpb.CaptureResponse, error) {
	reply := &workerpb.CaptureResponse{}
	w.locked(func() { reply.Compat = w.report.GetCompat() })
	put := func(kind, body string) (string, error) {
		signed, err := w.control.SignUpload(ctx, &workerpb.SignUploadRequest{SnapshotId: target.GetId(), Kind: kind, Count: 1})
		if err != nil {
			return "", err
		}
		_, err = transfer(ctx, w.uplink, http.MethodPut, signed.GetObjects()[0].GetUrl(), body)
		return signed.GetObjects()[0].GetName(), err
	}
	inherited, err := w.download(ctx, parent)
	pack, packErr := put("pack", "memory")
	reply.Packs = append([]string{pack}, inherited...)
	manifest, manifestErr := put("manifest", strings.Join(reply.Packs, " "))
	reply.Manifest = manifest
	return reply, cmp.Or(err, packErr, manifestErr)
}

// download reads all of a snapshot, and returns its packs.
func (w *stub) download(ctx context.Context, source *workerpb.SnapshotRef) ([]string, error) {
	if source == nil {
		return nil, nil
	}
	get := func(name string) (string, error) {
		signed, err := w.control.SignDownload(ctx, &workerpb.SignDownloadRequest{SnapshotId: source.GetId(), Names: []string{name}})
		if err != nil {
			return "", err
		}
		return transfer(ctx, w.uplink, http.MethodGet, signed.GetObjects()[0].GetUrl(), "")
	}
	manifest, err := get(source.GetManifest())
	packs := strings.Fields(manifest)
	for _, pack := range packs {
		_, packErr := get(pack)
		err = errors.Join(err, packErr)
	}
	return packs, err
}

// call runs a hook, if it is set, once.
func (w *stub) call(hook *func()) {
	var taken func()
	if w.locked(func() { taken, *hook = *hook, nil }); taken != nil {
		taken()
	}
}

func (w *stub) BuildBase(ctx context.Context, r *workerpb.BuildBaseRequest) (*workerpb.CaptureResponse, error) {
	return w.upload(ctx, r.GetSnapshot(), r.GetParent())
}

func (w *stub) Capture(ctx context.Context, r *workerpb.CaptureRequest) (*workerpb.CaptureResponse, error) {
	w.call(&w.onCapture)
	return w.upload(ctx, r.GetSnapshot(), r.GetParent())
}

func (w *stub) Start(ctx context.Context, r *workerpb.StartRequest) (*workerpb.StartResponse, error) {
	w.call(&w.onStart)
	_, err := w.download(ctx, r.GetSnapshot())
	if err == nil {
		w.locked(func() { w.running[r.GetFence().GetSandboxId()], w.started = r.GetFence(), r.GetSnapshot() })
	}
	return &workerpb.StartResponse{}, err
}

func (w *stub) Stop(_ context.Context, r *workerpb.StopRequest) (*workerpb.StopResponse, error) {
	w.locked(func() { delete(w.running, r.GetFence().GetSandboxId()) })
	w.cutTunnels()
	return &workerpb.StopResponse{}, nil
}

func (*stub) SetPaused(context.Context, *workerpb.SetPausedRequest) (*workerpb.SetPausedResponse, error) {
	return &workerpb.SetPausedResponse{}, nil
}

func (*stub) SetEgress(context.Context, *workerpb.Egress) (*workerpb.SetEgressResponse, error) {
	return &workerpb.SetEgressResponse{}, nil
}

func (w *stub) tunnel(reply http.ResponseWriter, _ *http.Request) {
	agent := must(net.Dial("tcp", w.site.agent))
	defer agent.Close()
	server, _, err := http.NewResponseController(reply).Hijack()
	check(err)
	defer server.Close()
	w.locked(func() { w.tunnels = append(w.tunnels, agent) })
	fmt.Fprint(server, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
	go func() {
		_, _ = io.Copy(agent, server)
		agent.Close()
	}()
	_, _ = io.Copy(server, agent)
}

func (w *stub) cutTunnels() {
	w.locked(func() {
		for _, conn := range w.tunnels {
			conn.Close()
		}
	})
}

func (w *stub) runs(sandbox string) (yes bool) {
	w.locked(func() { yes = w.running[sandbox] != nil })
	return yes
}
