package roles

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"paddock/egress/policy"
	"paddock/fleet/templates/platform"
	"paddock/fleet/worker"
	"paddock/fleet/workerpb"
	"paddock/infra/drivers"
	"paddock/tenants/id"
	"paddock/vm"
	"paddock/vm/image"
	"paddock/vm/snapshot"
	"paddock/vm/volume"
)

const (
	maxPoolSize = 1000
	shelfPeriod = time.Hour
	// hostReserveMiB is the memory that VMs leave to the host by default, unless that is over a quarter of it.
	hostReserveMiB = 2048
)

// WorkerOptions are the settings of a worker.
type WorkerOptions struct {
	Data      string
	Servers   []string // HOST:PORT of servers' RPCListen
	JoinToken string   // needed on the first start
	Listen    string
	Advertise string // where servers reach Listen; empty is its own address
	Labels    map[string]string
	Version   string

	Driver         drivers.Options
	AllowEmulation bool
	ImageCache     string
	Agent          string // paddock-guest; empty is the one beside this program
	Volume         volume.Options
	Limits         vm.Limits
	Network        NetworkOptions
	PackageHosts   []string // for the profile "packages", beside the base image's own

	Pool           int
	TemplatePools  map[string]int // for the platform's other templates, which are then made at once
	PoolMax        int            // what demand may grow each of those pools to
	MemoryMiB      int64          // 0 is most of the host's
	DiskFloorMiB   int64
	DiskOvercommit float64
	CacheMiB       int64
	Transfers      int

	Progress func(step string)
	Log      *slog.Logger

	MetricsListen  string // for probes and metrics; empty serves none
	MountNamespace string // as in vm.Config
	development    bool   // the worker is dev's
}

func (o WorkerOptions) check() error {
	switch {
	case os.Geteuid() != 0:
		return errors.New("running VMs needs root: use sudo")
	case min(o.Pool, o.PoolMax) < 0 || max(o.Pool, o.PoolMax) > maxPoolSize:
		return fmt.Errorf("--pool and --pool-max must be from 0 to %d", maxPoolSize)
	case o.Transfers < 1 || o.Transfers > snapshot.MaxTransfers:
		return fmt.Errorf("--transfers must be from 1 to %d", snapshot.MaxTransfers)
	case o.MemoryMiB < 0 || o.DiskFloorMiB < 0 || o.CacheMiB < 0 || o.Volume.ImageGiB < 0:
		return errors.New("a size cannot be negative")
	case !(o.DiskOvercommit > 0 && o.DiskOvercommit <= 1000):
		return errors.New("--disk-overcommit must be above 0, and at most 1000")
	}
	for name, size := range o.TemplatePools {
		if _, ok := platform.Find(name); !ok || size < 0 || size > maxPoolSize {
			return fmt.Errorf("--template-pool takes NAME=N, with one of the names %q and N from 0 to %d", platform.Names(), maxPoolSize)
		}
	}
	for _, host := range o.PackageHosts {
		if _, err := policy.PackageRule(host); err != nil {
			return fmt.Errorf("--egress-package-host: %w", err)
		}
	}
	_, err := o.Network.dialer()
	return err
}

// Host is what a worker runs VMs with.
type Host struct {
	Driver drivers.Choice
	Images worker.Images
}

// PrepareHost chooses the driver, and builds the images that are not cached.
func PrepareHost(ctx context.Context, o WorkerOptions) (h Host, err error) {
	if err := o.check(); err != nil {
		return h, err
	}
	o.Driver.CacheDir = o.ImageCache
	if h.Driver, err = drivers.Choose(ctx, o.Driver); err != nil {
		return h, err
	}
	if h.Driver.Emulated && !o.AllowEmulation {
		return h, fmt.Errorf("%s; emulation is no security boundary, so a worker needs --allow-emulation for it", h.Driver.Reason)
	}
	o.Progress(h.Driver.Reason)
	if o.Agent == "" {
		self, err := os.Executable()
		if err != nil {
			return h, err
		}
		o.Agent = filepath.Join(filepath.Dir(self), "paddock-guest")
	}
	if _, err := os.Stat(o.Agent); err != nil {
		return h, fmt.Errorf("the guest agent is missing (%w); it is installed beside paddock, and --guest-agent names another", err)
	}
	cache := image.Cache{Dir: o.ImageCache, Progress: o.Progress}
	kernel, err := cache.Kernel(ctx)
	if err != nil {
		return h, err
	}
	h.Images.Kernel = kernel.Image
	if h.Images.Initramfs, err = cache.Initramfs(ctx, kernel, o.Agent); err != nil {
		return h, err
	}
	h.Images.Cache = image.Cache{Dir: o.ImageCache, Progress: func(step string) { o.Log.Info(step) }}
	h.Images.Base, err = cache.Base(ctx)
	return h, err
}

// Worker is a running worker.
type Worker struct {
	Node    id.Node
	Address string

	closers closers
	worker  *worker.Worker
	volume  *volume.Volume
}

// StartWorker returns once the worker has adopted its VMs and is listening. ctx bounds only the start.
func StartWorker(ctx context.Context, o WorkerOptions, host Host) (_ *Worker, err error) {
	if err := checkServers(o.Servers); err != nil {
		return nil, err
	}
	w := &Worker{}
	defer w.closers.closeOnError(&err)
	if err := w.closers.own(o.Data, 0o700); err != nil {
		return nil, err
	}
	listener, err := w.closers.listen(o.Listen, "--listen")
	if err != nil {
		return nil, err
	}
	if o.Advertise == "" && listener.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		return nil, errors.New("--listen names no one address, so give the one that servers should use with --advertise")
	}
	var status net.Listener
	if o.MetricsListen != "" {
		if status, err = w.closers.listen(o.MetricsListen, "--metrics-listen"); err != nil {
			return nil, err
		}
	}
	identity, err := nodeIdentity(ctx, o)
	if err != nil {
		return nil, err
	}
	if identity.Development() && !o.development {
		return nil, errDevelopmentWorker(o.Data)
	}
	w.Node, w.Address = identity.Node(), cmp.Or(o.Advertise, listener.Addr().String())
	if w.volume, err = volume.Open(ctx, filepath.Join(o.Data, "volume"), o.Volume); err != nil {
		return nil, err
	}
	w.closers.add(func() error {
		if err := w.volume.Close(); !errors.Is(err, unix.EBUSY) { // sandboxes run on it
			return err
		}
		return nil
	})
	toServer, toS3 := newServers(o.Servers, identity.DialServer(), o.Log), http.DefaultTransport.(*http.Transport).Clone()
	toS3.MaxIdleConnsPerHost = o.Transfers
	w.closers.addVoid(toServer.close)
	w.closers.keepCertified(o, identity, toServer)
	w.closers.addVoid(toS3.CloseIdleConnections)
	dialer, err := o.Network.dialer()
	if err != nil {
		return nil, err
	}
	packageHosts, err := image.PackageHosts(host.Images.Base)
	if err != nil {
		return nil, err
	}
	platformPools := map[string]int32{}
	for name, size := range o.TemplatePools {
		platformPools[name] = int32(size)
	}
	shelf, err := drivers.OpenShelf(ctx, filepath.Join(o.Data, "vmm"), host.Driver.Driver, o.Driver)
	if err != nil {
		o.Log.Error("a VMM cannot be kept for older snapshots", "error", err)
	}
	w.worker, err = worker.Open(ctx, worker.Config{
		StateDir: o.Data, Volume: w.volume, Driver: host.Driver.Driver, Older: shelf.Older, Limits: o.Limits, Images: host.Images,
		Labels: o.Labels, Version: o.Version, MountNamespace: o.MountNamespace,
		Address: w.Address, Control: controlClient(toServer), Usage: usageClient(toServer),
		Bucket: &http.Client{Transport: bucketTransport{toServer, toS3}},
		Dialer: dialer, PackageHosts: append(packageHosts, o.PackageHosts...),
		PoolSize: o.Pool, PoolMax: o.PoolMax, PlatformPools: platformPools,
		MemoryMiB: cmp.Or(o.MemoryMiB, defaultMemoryMiB()), DiskFloorMiB: o.DiskFloorMiB, DiskOvercommit: o.DiskOvercommit,
		CacheMiB: o.CacheMiB, Transfers: o.Transfers, Log: o.Log,
	})
	if err != nil {
		return nil, err
	}
	w.closers.serve(listener, identity.AcceptServers(), w.worker.Handler(), o.Log)
	if status != nil {
		w.closers.serve(status, nil, w.status(), o.Log)
	}
	w.worker.Run()
	if len(shelf.Older) > 0 {
		w.closers.every(shelfPeriod, "review the older VMMs", o.Log, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			needed, err := controlClient(toServer).NeededCompats(ctx, &workerpb.CompatKeys{Keys: shelf.Keys()})
			if err != nil {
				return err
			}
			return shelf.Review(append(needed.GetKeys(), w.worker.RunningCompats()...), time.Now())
		})
	}
	return w, nil
}

func defaultMemoryMiB() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only on a bad pointer
	total := int64(info.Totalram) * int64(info.Unit) >> 20
	return total - min(hostReserveMiB, total/4)
}

// Close stops the worker. Its sandboxes run on, for the next one to adopt.
func (w *Worker) Close() error { return errors.Join(w.worker.Close(), w.closers.close()) }

// destroy stops the worker and every VM, and so leaves nothing running or mounted.
func (w *Worker) destroy() error {
	return errors.Join(w.worker.Destroy(), w.volume.Close(), w.closers.close())
}
