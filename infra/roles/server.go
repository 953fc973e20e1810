package roles

import (
	"cmp"
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"paddock/api"
	"paddock/egress/egresslog"
	"paddock/egress/policy"
	"paddock/egress/profiles"
	"paddock/fleet"
	"paddock/fleet/access"
	"paddock/fleet/builds"
	"paddock/fleet/closing"
	"paddock/fleet/code"
	"paddock/fleet/control"
	"paddock/fleet/nodes"
	"paddock/fleet/outbound"
	"paddock/fleet/previews"
	"paddock/fleet/snapshots"
	"paddock/fleet/templates"
	"paddock/secrets/values"
	"paddock/secrets/vault"
	"paddock/tenants/audit"
	"paddock/tenants/billing"
	"paddock/tenants/db"
	"paddock/tenants/idempotency"
	"paddock/tenants/jobs"
	"paddock/tenants/keys"
	"paddock/tenants/quota"
	"paddock/tenants/standing"
	"paddock/tenants/usage"
)

const (
	cleanUpPeriod = 10 * time.Minute

	// DefaultCertificateLifetime is that of the certificates between servers and workers.
	DefaultCertificateLifetime = 30 * 24 * time.Hour
	minCertificateLifetime     = 5 * time.Second
	maxCertificateLifetime     = 365 * 24 * time.Hour
)

// serverGCPercent is above Go's default, at which a sixth of a server's CPU goes to collecting its small heap.
const serverGCPercent = 300

// ServerOptions are the settings of a server.
type ServerOptions struct {
	Data               string // holds the local secret store and the folder bucket
	Listen             string // for tenants
	RPCListen          string // for workers
	MetricsListen      string // empty serves none; equal to Listen serves them beside the API
	DatabaseURL        string
	BucketURL          string // empty is a folder in Data
	PublicURL          string
	Vault              vault.Config // with no address, secrets are kept in Data
	Network            NetworkOptions
	EgressLogRetention time.Duration
	BackupWindow       time.Duration
	AuditRetention     time.Duration
	LostAfter          time.Duration
	// A stopping server fails /readyz for DrainDelay, and then gives its work DrainTimeout.
	DrainDelay, DrainTimeout time.Duration
	CertificateLifetime      time.Duration     // zero is the default
	TenantBuckets            map[string]string // URLs by name
	Previews                 PreviewOptions
	Plans                    PlanOptions
	Billing                  BillingOptions
	Console                  ConsoleOptions
	Log                      *slog.Logger

	development bool // the server is dev's
}

func (o ServerOptions) check() error {
	if public, err := url.Parse(o.PublicURL); o.PublicURL != "" && (err != nil || public.Host == "" || (public.Scheme != "http" && public.Scheme != "https")) {
		return errors.New("--public-url must be like https://paddock.example.com")
	}
	if o.BackupWindow < 0 || min(o.AuditRetention, o.EgressLogRetention) < time.Hour {
		return errors.New("--backup-window cannot be negative, and --audit-retention and --egress-log-retention must be an hour or more")
	}
	if o.LostAfter != 0 && o.LostAfter < nodes.MinLostAfter {
		return fmt.Errorf("--lost-after must be %s or more, by when a node's lease has surely ended", nodes.MinLostAfter)
	}
	if max(o.DrainDelay, o.DrainTimeout) > maxDrainTime {
		return fmt.Errorf("--drain-delay and --drain-timeout can each be at most %s", maxDrainTime)
	}
	if lifetime := o.CertificateLifetime; lifetime != 0 && (lifetime < minCertificateLifetime || lifetime > maxCertificateLifetime) {
		return errors.New("--certificate-lifetime must be from 5s to 365d")
	}
	_, err := o.Network.dialer()
	return cmp.Or(err, o.Billing.check())
}

// Server is a running server.
type Server struct {
	Address, RPCAddress net.Addr

	closers closers
	options ServerOptions
	front   *frontDoor
	gate    *control.Gate
	leaving atomic.Bool

	db      *db.DB
	trust   trust
	sealer  cipher.AEAD
	metrics *prometheus.Registry
	jobs    *jobs.Queue

	audit    *audit.Log
	keys     *keys.Service
	standing *standing.Checker
	quota    *quota.Service
	usage    *usage.Service
	billing  *billing.Service
	people

	nodes     *nodes.Registry
	snapshots *snapshots.Catalog
	templates *templates.Service
	builds    *builds.Service
	fleet     *fleet.Service
	access    *access.Service
	outbound  *outbound.Service
	previews  *previews.Service
	code      *code.Service
	closing   *closing.Service

	forWorkers *http.ServeMux
}

// StartServer returns once the server is listening. ctx bounds only the start.
func StartServer(ctx context.Context, o ServerOptions) (_ *Server, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(serverGCPercent)
	}
	s := &Server{options: o, forWorkers: http.NewServeMux(), metrics: prometheus.NewRegistry()}
	defer s.closers.closeOnError(&err)
	public, err := s.closers.listen(o.Listen, "--listen")
	if err != nil {
		return nil, err
	}
	internal, err := s.closers.listen(o.RPCListen, "--rpc-listen")
	if err != nil {
		return nil, err
	}
	s.Address, s.RPCAddress = public.Addr(), internal.Addr()
	for _, open := range []func(context.Context, ServerOptions) error{
		s.openStores, s.openTenants, s.openQuota, s.openBuckets, s.openFleet, s.openOutbound, s.openUsage, s.openBilling,
		s.openBuilds, s.openPreviews, s.openCode, s.openPeople, s.watchStores,
	} {
		if err := open(ctx, o); err != nil {
			return nil, err
		}
	}
	s.forWorkers.Handle((&control.Service{
		Authority: s.trust.authority, Interception: s.trust.interception, Signer: s.trust.signer,
		Nodes: s.nodes, Snapshots: s.snapshots, Templates: s.templates, Fleet: s.fleet, Outbound: s.outbound, Log: o.Log,
	}).Handler())
	s.gate = &control.Gate{Nodes: s.nodes, Next: s.forWorkers}
	s.metrics.MustRegister(s.gate)
	s.closers.serve(internal, s.trust.identity.AcceptNodes(), s.gate, o.Log)
	s.closers.addVoid(s.fleet.Close)

	forTenants, err := s.fronts(ctx, o)
	if err != nil {
		return nil, err
	}
	if err := s.startJobs(ctx, o); err != nil {
		return nil, err
	}
	if err := s.serveTenants(ctx, o, public, forTenants); err != nil {
		return nil, err
	}
	s.closers.addVoid(s.drain)
	return s, nil
}

func (s *Server) openStores(ctx context.Context, o ServerOptions) (err error) {
	s.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if s.db, err = db.Open(ctx, o.DatabaseURL); err != nil {
		return err
	}
	s.closers.addVoid(s.db.Close)
	if !o.development {
		if err := refuseDevelopmentDatabase(ctx, s.db); err != nil {
			return err
		}
	}
	if s.trust, err = s.closers.openTrust(ctx, o.Data, o.Vault, o.development); err != nil {
		return err
	}
	s.trust.authority = s.trust.authority.WithLifetime(cmp.Or(o.CertificateLifetime, DefaultCertificateLifetime))
	if s.trust.identity, err = s.trust.authority.IssueServer(); err != nil {
		return err
	}
	if s.sealer, err = s.trust.keyring.Sealer(ctx); err != nil {
		return err
	}
	s.jobs, err = jobs.New(s.db, o.Log)
	return err
}

func (s *Server) openTenants(context.Context, ServerOptions) error {
	s.audit = audit.New(s.db)
	s.keys = keys.New(s.db, s.audit, s.sealer)
	s.standing = &standing.Checker{Key: s.keys.Live}
	return nil
}

func (s *Server) openFleet(_ context.Context, o ServerOptions) error {
	s.nodes = nodes.NewRegistry(s.db, s.trust.identity.DialNode)
	s.metrics.MustRegister(s.nodes)
	s.closers.addVoid(s.nodes.Close)
	s.templates = s.newTemplates(o)
	s.fleet = fleet.New(fleet.Config{
		DB: s.db, Audit: s.audit, Quota: s.quota, Nodes: s.nodes, Snapshots: s.snapshots, Templates: s.templates, Log: o.Log, Metrics: s.metrics,
		RoomWait: fleet.DefaultRoomWait, MoveGrace: fleet.DefaultMoveGrace,
	})
	s.access = access.New(s.db, s.audit, s.fleet)
	return nil
}

// fronts stacks what answers tenants. Each passes on the requests that are not its own, and those
// for a sandbox's host name are taken first, so that no route of ours appears on a guest's origin.
func (s *Server) fronts(ctx context.Context, o ServerOptions) (handler http.Handler, err error) {
	handler = api.New(api.Config{
		Fleet: s.fleet, Access: s.access, Outbound: s.outbound, Keys: s.keys, Audit: s.audit, Signer: s.trust.signer, Standing: s.standing,
		Builds: s.builds, Previews: s.previews, Code: s.code, Quota: s.quota, Usage: s.usage, Billing: s.billing,
		Ready: s.ready, PublicURL: o.PublicURL, Log: o.Log, Metrics: s.metrics,
	})
	for _, front := range []func(context.Context, ServerOptions, http.Handler) (http.Handler, error){
		s.metricsFront, s.consoleFront, s.e2bFront, s.previewFront, s.envdFront,
	} {
		if handler, err = front(ctx, o, handler); err != nil {
			return nil, err
		}
	}
	return handler, nil
}

func (s *Server) openOutbound(_ context.Context, o ServerOptions) error {
	dialer, err := o.Network.dialer()
	if err != nil {
		return err
	}
	s.outbound = &outbound.Service{
		DB: s.db, Audit: s.audit, Fleet: s.fleet, Log: egresslog.New(s.db, s.audit),
		Profiles: profiles.New(profiles.Config{DB: s.db, Audit: s.audit, InUse: fleet.ProfileInUse}),
		Secrets: values.New(values.Config{
			DB: s.db, Audit: s.audit, Store: s.trust.store, Sealer: s.sealer, Client: dialer.HTTPClient(), HoldSandbox: fleet.HoldSandbox,
			CheckHost: func(text string) (string, error) {
				pattern, err := policy.ParseHostPattern(text)
				return pattern.String(), err
			},
		}),
	}
	s.closers.addVoid(s.outbound.Secrets.Close)
	return nil
}

// metricsFront serves metrics, on a listener of their own or in front of the API.
func (s *Server) metricsFront(_ context.Context, o ServerOptions, forTenants http.Handler) (http.Handler, error) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	switch o.MetricsListen {
	case "":
	case o.Listen:
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/metrics" {
				mux.ServeHTTP(w, r)
			} else {
				forTenants.ServeHTTP(w, r)
			}
		}), nil
	default:
		listener, err := s.closers.listen(o.MetricsListen, "--metrics-listen")
		if err != nil {
			return nil, err
		}
		s.closers.serve(listener, nil, mux, o.Log)
	}
	return forTenants, nil
}

// startJobs starts the periodic work. Each job is safe on several servers at once.
func (s *Server) startJobs(ctx context.Context, o ServerOptions) error {
	s.closers.every(fleet.ReconcilePeriod, "reconcile", o.Log, func(ctx context.Context) error {
		if s.leaving.Load() { // it would take on work that a drain then waits for
			return nil
		}
		return s.fleet.Reconcile(ctx)
	})
	s.closers.every(nodes.WatchPeriod, "watch nodes", o.Log, func(ctx context.Context) error {
		lost, err := s.nodes.Watch(ctx, cmp.Or(o.LostAfter, nodes.DefaultLostAfter))
		for _, node := range lost {
			o.Log.Error("a node is lost; its sandboxes will be recovered or failed", "node", node)
		}
		return err
	})
	s.startTemplateJobs(o)
	s.startUsageJobs(o)
	s.startBillingJobs(o)
	s.closers.every(s.snapshots.CollectPeriod(), "collect snapshots", o.Log, s.snapshots.Collect)
	s.closers.every(s.snapshots.CollectPeriod(), "remove deleted secrets", o.Log, func(ctx context.Context) error {
		_, err := s.outbound.Secrets.Sweep(ctx)
		return err
	})
	s.closers.every(cleanUpPeriod, "clean up", o.Log, func(ctx context.Context) error {
		_, auditErr := s.audit.Prune(ctx, o.AuditRetention)
		_, keysErr := idempotency.Prune(ctx, s.db)
		_, egressErr := s.outbound.Log.Prune(ctx, o.EgressLogRetention)
		return errors.Join(auditErr, keysErr, egressErr, s.fleet.Prune(ctx))
	})
	s.closers.add(s.jobs.Close)
	return s.jobs.Start(ctx)
}

// Close drains the server and stops it. Sandboxes run on, and any server finishes its open operations.
func (s *Server) Close() error { return s.closers.close() }
