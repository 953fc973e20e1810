// Package worker runs one node's sandboxes at its servers' request. It holds no
// credential for the database, the secret store or the bucket. Its VMs outlive
// it, and the next worker on the same folder adopts them.
package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"connectrpc.com/connect"

	"paddock/egress/dial"
	"paddock/fleet/worker/meter"
	"paddock/fleet/workerpb"
	"paddock/vm"
	"paddock/vm/snapshot"
	"paddock/vm/volume"
)

// Config describes a worker.
type Config struct {
	// StateDir holds the records of sandboxes and the egress log's spool. It
	// should not be on Volume, which guests can fill.
	StateDir string
	Volume   *volume.Volume
	Driver   vm.Driver
	Older    []vm.Driver // see vm.Config
	Limits   vm.Limits
	Images   Images

	MountNamespace string // as in vm.Config

	Address string // where servers reach Handler
	Labels  map[string]string
	Version string
	Control workerpb.ControlServiceClient
	Usage   workerpb.UsageServiceClient
	Bucket  *http.Client // for signed URLs

	Dialer       *dial.Dialer // for what guests reach
	PackageHosts []string     // for the built-in profile "packages"

	PoolSize       int              // of base
	PlatformPools  map[string]int32 // of the platform's other templates, by name
	PoolMax        int              // what demand may grow each of those to
	MemoryMiB      int64            // for VMs, with their overhead
	DiskFloorMiB   int64            // the free space under which the worker protects its disk
	DiskOvercommit float64          // how many times the volume's size may be reserved
	CacheMiB       int64            // for snapshots that nothing is using
	Transfers      int              // requests to the bucket at once
	Log            *slog.Logger
}

// Worker is one node's worker.
type Worker struct {
	config  Config
	log     *slog.Logger
	host    *vm.Host
	cache   *snapshot.Cache
	records recordStore
	pool    *pools
	disk    diskWatch
	egress  *egress
	meter   *meter.Meter
	briefer *workerpb.Briefer // the heartbeat alone uses it

	baseCopy  sync.Mutex    // held while an image is copied to the volume
	imports   chan struct{} // holds a token for each image that is being imported
	importers sync.Map      // by the hash of a tenant's key, a channel like imports with room for one

	life  context.Context // of calls and background work
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu        sync.Mutex
	sandboxes map[string]*sandbox
}

// Open adopts the VMs that an earlier worker left. Serve Handler, then call Run.
func Open(ctx context.Context, config Config) (*Worker, error) {
	w := &Worker{config: config, log: config.Log, records: recordStore(filepath.Join(config.StateDir, "sandboxes")), sandboxes: map[string]*sandbox{}}
	var err error
	if err := w.openMeter(); err != nil {
		return nil, err
	}
	if w.egress, err = newEgress(w); err != nil {
		return nil, err
	}
	w.cache, err = snapshot.OpenCache(snapshot.CacheConfig{
		Dir: filepath.Join(config.Volume.Path(), "cache"), MaxBytes: config.CacheMiB << 20, Transfers: config.Transfers, Log: w.log,
	})
	if err != nil {
		return nil, err
	}
	w.host, err = vm.Open(vm.Config{
		Dir: filepath.Join(config.Volume.Path(), "machines"), Driver: config.Driver, Older: config.Older,
		Limits: config.Limits, MountNamespace: config.MountNamespace, Log: w.log,
	})
	if err != nil {
		return nil, err
	}
	w.life, w.stop = context.WithCancel(context.Background())
	w.pool, w.disk.counters = newPools(w), btrfsCounters(config.Volume.Path())
	w.briefer = workerpb.NewBriefer()
	w.imports = make(chan struct{}, importsAtOnce)
	if err := os.RemoveAll(w.scratchDir()); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	if err := w.adopt(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("adopt running sandboxes: %w", err), w.Close())
	}
	return w, nil
}

// Handler serves the calls and tunnels of servers. Admit nobody else to it.
func (w *Worker) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle(workerpb.NewWorkerServiceHandler(w, connect.WithReadMaxBytes(workerpb.MaxMessageBytes)))
	mux.Handle(workerpb.NewImageServiceHandler(w, connect.WithReadMaxBytes(workerpb.MaxMessageBytes)))
	mux.HandleFunc("GET "+workerpb.TunnelPath, w.serveTunnel)
	return mux
}

// Run starts the heartbeat, which starts the pools, the watch on the disk and the egress log.
func (w *Worker) Run() {
	w.egress.startShipping()
	w.background(w.beat)
	w.background(w.meter.Run)
	w.background(w.watchDisk)
}

// background runs work until the worker closes, and reports whether it still could.
func (w *Worker) background(work func(context.Context)) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.life.Err() != nil {
		return false
	}
	w.tasks.Go(func() { work(w.life) })
	return true
}

func (w *Worker) quiesce() {
	w.mu.Lock()
	w.stop()
	w.mu.Unlock()
	w.tasks.Wait()
	w.egress.close()
}

// Close stops the worker and removes its pool. Its sandboxes run on.
func (w *Worker) Close() error {
	w.quiesce()
	return w.host.Close()
}

// Destroy is Close, but ends every sandbox too. The next worker reports them lost.
func (w *Worker) Destroy() error {
	w.quiesce()
	for _, sb := range w.all() {
		w.discard(sb.view().machine)
	}
	return w.host.Close()
}

func (w *Worker) all() []*sandbox {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.sandboxes))
}

// retire closes a sandbox's way out for one of its machines, and discards that.
func (w *Worker) retire(sb *sandbox, machine *vm.Machine) {
	sb.gate.detach(machine)
	w.discard(machine)
}

// discard destroys a machine, which may be nil. If that fails, no record names
// the machine, so the next worker tries again.
func (w *Worker) discard(machine *vm.Machine) {
	if machine == nil {
		return
	}
	if err := w.host.Destroy(context.Background(), machine.ID()); err != nil {
		w.log.Error("a VM could not be removed", "machine", machine.ID(), "error", err)
	}
}
