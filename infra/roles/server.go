package roles

import (
	"cmp"
	"context"
	"crypto/cipher"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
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
	"paddock/fleet/control"
	"paddock/fleet/nodes"
	"paddock/fleet/outbound"
	"paddock/fleet/snapshots"
	"paddock/fleet/snapshots/bucket"
	"paddock/fleet/templates"
	"paddock/fleet/workerpb"
	"paddock/secrets"
	"paddock/secrets/values"
	"paddock/secrets/vault"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/idempotency"
	"paddock/tenants/keys"
)

const (
	bucketPath                    = "/bucket/"
	bucketKey     secrets.Purpose = "bucket"
	buildPeriod                   = 500 * time.Millisecond
	cleanUpPeriod                 = 10 * time.Minute
)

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
	Log                *slog.Logger
}

func (o ServerOptions) check() error {
	if public, err := url.Parse(o.PublicURL); o.PublicURL != "" && (err != nil || public.Host == "" || (public.Scheme != "http" && public.Scheme != "https")) {
		return errors.New("--public-url must be like https://paddock.example.com")
	}
	if o.BackupWindow < 0 || min(o.AuditRetention, o.EgressLogRetention) < time.Hour {
		return errors.New("--backup-window cannot be negative, and --audit-retention and --egress-log-retention must be an hour or more")
	}
	_, err := o.Network.dialer()
	return err
}

// Server is a running server.
type Server struct {
	Address, RPCAddress net.Addr

	closers   closers
	front     closers // the tenants' listener
	db        *db.DB
	trust     trust
	nodes     *nodes.Registry
	snapshots *snapshots.Catalog
	templates *templates.Service
	fleet     *fleet.Service
	outbound  *outbound.Service
	keys      *keys.Service
}

// StartServer returns once the server is listening. ctx bounds only the start.
func StartServer(ctx context.Context, o ServerOptions) (_ *Server, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	s := &Server{}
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
	if s.db, err = db.Open(ctx, o.DatabaseURL); err != nil {
		return nil, err
	}
	s.closers.addVoid(s.db.Close)
	if s.trust, err = s.closers.openTrust(ctx, o.Data, o.Vault); err != nil {
		return nil, err
	}
	identity, err := s.trust.authority.IssueServer()
	if err != nil {
		return nil, err
	}
	sealer, err := s.trust.keyring.Sealer(ctx)
	if err != nil {
		return nil, err
	}
	store, err := s.openBucket(ctx, o)
	if err != nil {
		return nil, err
	}

	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	log := audit.New(s.db)
	s.keys = keys.New(s.db, log, sealer)
	s.nodes = nodes.NewRegistry(s.db, identity.DialNode)
	metrics.MustRegister(s.nodes)
	s.closers.addVoid(s.nodes.Close)
	s.snapshots = snapshots.NewCatalog(s.db, store, s.trust.keyring, o.BackupWindow)
	s.templates = templates.New(s.db, s.nodes, s.snapshots, s.trust.interception.RootPEM())
	s.fleet = fleet.New(fleet.Config{DB: s.db, Audit: log, Nodes: s.nodes, Snapshots: s.snapshots, Templates: s.templates, Log: o.Log, Metrics: metrics})
	if err := s.openOutbound(o, log, sealer); err != nil {
		return nil, err
	}

	forWorkers := http.NewServeMux()
	forWorkers.Handle((&control.Service{
		Authority: s.trust.authority, Interception: s.trust.interception, Signer: s.trust.signer,
		Nodes: s.nodes, Snapshots: s.snapshots, Templates: s.templates, Fleet: s.fleet, Outbound: s.outbound, Log: o.Log,
	}).Handler())
	if folder, ok := store.(http.Handler); ok {
		forWorkers.Handle(bucketPath, folder)
	}
	s.closers.serve(internal, identity.AcceptNodes(), forWorkers, o.Log)
	s.closers.addVoid(s.fleet.Close)

	forTenants := api.New(api.Config{
		Fleet: s.fleet, Access: access.New(s.db, log, s.fleet), Outbound: s.outbound, Keys: s.keys, Audit: log, Signer: s.trust.signer,
		Ready: s.db.Ping, PublicURL: o.PublicURL, Log: o.Log, Metrics: metrics,
	})
	if forTenants, err = s.serveMetrics(o, metrics, forTenants); err != nil {
		return nil, err
	}
	s.startJobs(o, log)
	s.closers.add(s.front.close)
	s.front.serve(public, nil, forTenants, o.Log)
	return s, nil
}

func (s *Server) openOutbound(o ServerOptions, log *audit.Log, sealer cipher.AEAD) error {
	dialer, err := o.Network.dialer()
	if err != nil {
		return err
	}
	s.outbound = &outbound.Service{
		DB: s.db, Audit: log, Fleet: s.fleet, Log: egresslog.New(s.db, log),
		Profiles: profiles.New(profiles.Config{DB: s.db, Audit: log, InUse: fleet.ProfileInUse}),
		Secrets: values.New(values.Config{
			DB: s.db, Audit: log, Store: s.trust.store, Sealer: sealer, Client: dialer.HTTPClient(), HoldSandbox: fleet.HoldSandbox,
			CheckHost: func(text string) (string, error) {
				pattern, err := policy.ParseHostPattern(text)
				return pattern.String(), err
			},
		}),
	}
	s.closers.addVoid(s.outbound.Secrets.Close)
	return nil
}

func (s *Server) openBucket(ctx context.Context, o ServerOptions) (bucket.Bucket, error) {
	key, err := s.trust.keyring.Key(ctx, bucketKey)
	if err != nil {
		return nil, err
	}
	folder, err := filepath.Abs(filepath.Join(o.Data, "bucket"))
	if err != nil {
		return nil, err
	}
	store, err := bucket.Open(ctx, bucket.Config{
		URL:           cmp.Or(o.BucketURL, (&url.URL{Scheme: "file", Path: folder}).String()),
		FolderBaseURL: "https://" + workerpb.ServerHost + bucketPath,
		SigningKey:    key[:],
	})
	if err != nil {
		return nil, err
	}
	if err := store.Check(ctx); err != nil {
		o.Log.Error("the bucket cannot be reached, so nothing can be suspended or woken until it can", "error", err)
	}
	return store, nil
}

// serveMetrics returns the handler for the tenants' listener.
func (s *Server) serveMetrics(o ServerOptions, metrics *prometheus.Registry, forTenants http.Handler) (http.Handler, error) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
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
func (s *Server) startJobs(o ServerOptions, log *audit.Log) {
	s.closers.every(fleet.ReconcilePeriod, "reconcile", o.Log, s.fleet.Reconcile)
	s.closers.every(buildPeriod, "build the base template", o.Log, s.templates.BuildMissing)
	s.closers.every(s.snapshots.CollectPeriod(), "collect snapshots", o.Log, s.snapshots.Collect)
	s.closers.every(s.snapshots.CollectPeriod(), "remove deleted secrets", o.Log, func(ctx context.Context) error {
		_, err := s.outbound.Secrets.Sweep(ctx)
		return err
	})
	s.closers.every(cleanUpPeriod, "clean up", o.Log, func(ctx context.Context) error {
		_, auditErr := log.Prune(ctx, o.AuditRetention)
		_, keysErr := idempotency.Prune(ctx, s.db)
		_, egressErr := s.outbound.Log.Prune(ctx, o.EgressLogRetention)
		return errors.Join(auditErr, keysErr, egressErr, s.fleet.Prune(ctx), s.templates.Prune(ctx))
	})
}

// Close stops the server. Sandboxes run on, and any server finishes its open operations.
func (s *Server) Close() error { return s.closers.close() }
