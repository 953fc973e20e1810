package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"paddock/fleet"
	"paddock/fleet/snapshots"
	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/vm"
	"paddock/vm/snapshot"
)

// mishap is what happens to one call to a worker.
type mishap string

const (
	delivered  mishap = "delivered"
	slow       mishap = "slow"
	callLost   mishap = "call lost"
	replyLost  mishap = "reply lost"
	callLate   mishap = "call late" // the server gives up on it, and it arrives afterwards
	duplicated mishap = "duplicated"
	refused    mishap = "refused"
	diesBefore mishap = "VM dies before"
	diesAfter  mishap = "VM dies after"

	codeInjected = "injected"
	codeDied     = workerpb.GonePrefix + "exited"

	// vmsEachNode is few, so that some calls find no room.
	vmsEachNode = 4
	// packBytes is what each upload adds to its parent's.
	packBytes = 64 << 20
)

var errNoAnswer = connect.NewError(connect.CodeUnavailable, errors.New("injected silence"))

// world is the workers' side of a rig. A VM's memory is a string, which snapshots carry.
type world struct {
	catalog *snapshots.Catalog
	workers [2]*faultyWorker

	mu      sync.Mutex
	script  []mishap // for the next calls
	late    []func()
	died    map[id.Sandbox]bool
	taken   map[string]*taken // by snapshot ID
	illegal error

	room       int // in VMs, on each node
	bucketDown bool
	startsFail bool
	// changed, if set, is called with the world locked whenever a guest may have changed.
	changed func(*faultyWorker, id.Sandbox, *guest)
}

type taken struct {
	memory string
	node   id.Node
	upload *workerpb.CaptureResponse // nil until it is stored
}

// faultyWorker obeys the protocol's rule for sequence numbers, and the world's script.
type faultyWorker struct {
	*world
	node      id.Node
	address   string
	down      bool
	leaseless bool // its VMs can send nothing
	guests    map[id.Sandbox]*guest
}

type guest struct {
	seq, startedSeq       int64
	startFailure          error
	alive, paused, exited bool
	pausedForDisk         bool
	memory                string
	asked                 map[int64]fleet.State // by each sequence number, in calls that were lost too
}

func newWorld(catalog *snapshots.Catalog) *world {
	w := &world{catalog: catalog, room: vmsEachNode, died: map[id.Sandbox]bool{}, taken: map[string]*taken{}}
	for i := range w.workers {
		w.workers[i] = &faultyWorker{world: w, node: id.New[id.Node](), guests: map[id.Sandbox]*guest{}}
	}
	return w
}

func (w *world) locked(fn func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fn()
}

func (w *world) inject(script ...mishap) { w.locked(func() { w.script = script }) }

// setDown makes every worker silent, or answer again.
func (w *world) setDown(down bool) {
	w.locked(func() {
		for _, worker := range w.workers {
			worker.down = down
		}
	})
}

// deliverLate delivers the oldest call that was held back, and reports whether there was one.
func (w *world) deliverLate() (found bool) {
	w.locked(func() {
		if found = len(w.late) > 0; found {
			w.late[0]()
			w.late = w.late[1:]
		}
	})
	return found
}

func (w *world) violations() (err error) {
	w.locked(func() { err = w.illegal })
	return err
}

// eachVM calls fn, with the world locked, for every VM that exists.
func (w *world) eachVM(fn func(id.Node, id.Sandbox, *guest)) {
	w.locked(func() {
		for _, worker := range w.workers {
			for sandbox, g := range worker.guests {
				if g.alive {
					fn(worker.node, sandbox, g)
				}
			}
		}
	})
}

// holdsOnly compares the VMs with a list of "SANDBOX STATE on NODE".
func (w *world) holdsOnly(want []string) error {
	var have []string
	w.eachVM(func(node id.Node, sandbox id.Sandbox, g *guest) {
		have = append(have, fmt.Sprintf("%s %s on %s", sandbox, stateOf(g.paused), node))
	})
	slices.Sort(have)
	slices.Sort(want)
	if !slices.Equal(have, want) {
		return fmt.Errorf("the workers have %q, and the database %q", have, want)
	}
	return nil
}

// heartbeat returns nil while the worker is down.
func (w *faultyWorker) heartbeat() *workerpb.HeartbeatRequest {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.down {
		return nil
	}
	beat := &workerpb.HeartbeatRequest{
		Address: w.address, Compat: &workerpb.Compat{Key: "test"}, BaseBuild: "test", Vcpus: 1, OverheadMib: vm.OverheadMiB,
		MemoryMib: int64(w.room * (workerpb.BaseSize.MemoryMiB + vm.OverheadMiB)), DiskMib: 1 << 20,
	}
	for sandbox, g := range w.guests {
		report := &workerpb.SandboxReport{Fence: &workerpb.Fence{SandboxId: string(sandbox), Seq: g.seq}}
		switch {
		case g.exited:
			report.State = workerpb.SandboxReport_STATE_GONE
		case !g.alive:
			continue
		case g.pausedForDisk:
			report.State = workerpb.SandboxReport_STATE_PAUSED_FOR_DISK
		case g.paused:
			report.State = workerpb.SandboxReport_STATE_PAUSED
		default:
			report.State = workerpb.SandboxReport_STATE_RUNNING
		}
		beat.Sandboxes = append(beat.Sandboxes, report)
	}
	return beat
}

func refusal(code string) error { return workerpb.Refuse(fault.New(fault.Conflict, code, "%s", code)) }

// serve puts one call through the script's next mishap. asks is the state that
// it wants the VM in, if any. act must refuse if told to.
func serve[Reply any](w *faultyWorker, fence *workerpb.Fence, asks fleet.State, act func(g *guest, refuse bool) (*Reply, error)) (*Reply, error) {
	sandbox, next := id.Sandbox(fence.GetSandboxId()), delivered
	w.locked(func() {
		if w.down {
			next = callLost
		} else if len(w.script) > 0 {
			next, w.script = w.script[0], w.script[1:]
		}
	})
	if next == slow {
		time.Sleep(30 * time.Millisecond)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.guests[sandbox] == nil {
		w.guests[sandbox] = &guest{asked: map[int64]fleet.State{}}
	}
	g := w.guests[sandbox]
	w.checkOneMeaning(g, fence, asks)
	deliver := func() (*Reply, error) {
		if fence.GetSeq() < g.seq {
			return nil, refusal(workerpb.CodeSuperseded)
		}
		if fence.GetSeq() > g.seq {
			g.seq, g.startFailure = fence.GetSeq(), nil
		}
		defer w.checkOneCopy(sandbox)
		if w.changed != nil {
			defer w.changed(w, sandbox, g)
		}
		return act(g, next == refused)
	}
	switch next {
	case callLate, duplicated:
		w.late = append(w.late, func() { _, _ = deliver() })
	case diesBefore:
		w.kill(sandbox, g)
	case diesAfter:
		defer w.kill(sandbox, g)
	}
	if next == callLost || next == callLate {
		return nil, errNoAnswer
	}
	reply, err := deliver()
	if next == replyLost {
		return nil, errNoAnswer
	}
	return reply, err
}

func (w *world) kill(sandbox id.Sandbox, g *guest) {
	if g.alive {
		g.alive, g.exited, w.died[sandbox] = false, true, true
	}
}

// checkOneMeaning holds servers to their half of the rule. If one number asked for
// two states, the order of arrival would decide. Only a dead VM, or a lost node's, may be removed under its last.
func (w *faultyWorker) checkOneMeaning(g *guest, fence *workerpb.Fence, asks fleet.State) {
	if asks == "" || g.asked == nil || (asks == fleet.Deleted && (!g.alive || w.leaseless)) {
		return
	}
	if before, ok := g.asked[fence.GetSeq()]; ok && before != asks {
		w.illegal = fmt.Errorf("call %v asked for %s and for %s", fence, before, asks)
	}
	g.asked[fence.GetSeq()] = asks
}

func stateOf(paused bool) fleet.State {
	if paused {
		return fleet.Paused
	}
	return fleet.Running
}

func (w *world) checkOneCopy(sandbox id.Sandbox) {
	if a, b := w.workers[0].guests[sandbox], w.workers[1].guests[sandbox]; a != nil && b != nil && a.alive && b.alive && !w.workers[0].leaseless && !w.workers[1].leaseless {
		w.illegal = fmt.Errorf("sandbox %s has a VM on both nodes", sandbox)
	}
}

func (g *guest) usable(refuse bool) error {
	switch {
	case !g.alive:
		return refusal(codeDied)
	case refuse:
		return refusal(codeInjected)
	}
	return nil
}

func (w *faultyWorker) Start(_ context.Context, request *workerpb.StartRequest) (*workerpb.StartResponse, error) {
	return serve(w, request.GetFence(), stateOf(request.GetPaused()), func(g *guest, refuse bool) (*workerpb.StartResponse, error) {
		if g.startedSeq == g.seq {
			return &workerpb.StartResponse{}, g.usable(false)
		}
		if g.startFailure == nil && (refuse || w.startsFail) {
			g.startFailure = refusal(codeInjected)
		}
		if g.startFailure == nil {
			g.startFailure = w.fetch(request.GetSnapshot())
		}
		if g.startFailure != nil {
			return nil, g.startFailure
		}
		memory := w.taken[request.GetSnapshot().GetId()].memory
		*g = guest{seq: g.seq, asked: g.asked, startedSeq: g.seq, alive: true, paused: request.GetPaused(), memory: memory}
		return &workerpb.StartResponse{}, nil
	})
}

// fetch fails unless the catalog lets this node read all of a snapshot, or it was taken here for a fork.
func (w *faultyWorker) fetch(ref *workerpb.SnapshotRef) error {
	source := w.taken[ref.GetId()]
	switch {
	case source == nil, source.upload == nil && source.node != w.node:
		return refusal("snapshot_missing")
	case source.upload == nil:
		return nil
	}
	names := append([]string{ref.GetManifest()}, source.upload.GetPacks()...)
	if _, err := w.catalog.SignDownload(context.Background(), w.node, id.Snapshot(ref.GetId()), names); err != nil {
		return refusal("snapshot_unreadable")
	}
	return nil
}

func (w *faultyWorker) SetPaused(_ context.Context, request *workerpb.SetPausedRequest) (*workerpb.SetPausedResponse, error) {
	return serve(w, request.GetFence(), stateOf(request.GetPaused()), func(g *guest, refuse bool) (*workerpb.SetPausedResponse, error) {
		err := g.usable(refuse)
		if err == nil {
			g.paused, g.pausedForDisk = request.GetPaused(), g.pausedForDisk && request.GetPaused()
		}
		return &workerpb.SetPausedResponse{}, err
	})
}

func (w *faultyWorker) Stop(_ context.Context, request *workerpb.StopRequest) (*workerpb.StopResponse, error) {
	return serve(w, request.GetFence(), fleet.Deleted, func(g *guest, _ bool) (*workerpb.StopResponse, error) {
		g.alive, g.exited = false, false
		return &workerpb.StopResponse{}, nil
	})
}

func (w *faultyWorker) Capture(_ context.Context, request *workerpb.CaptureRequest) (*workerpb.CaptureResponse, error) {
	var asks fleet.State
	if request.GetStayPaused() {
		asks = fleet.Paused
	}
	return serve(w, request.GetFence(), asks, func(g *guest, refuse bool) (*workerpb.CaptureResponse, error) {
		target := request.GetSnapshot().GetId()
		if w.taken[target] == nil {
			if err := g.usable(false); err != nil {
				return nil, err
			}
			g.paused = g.paused || request.GetStayPaused()
			w.taken[target] = &taken{memory: g.memory, node: w.node}
		}
		switch {
		case refuse, w.bucketDown && request.GetUpload(): // as when the bucket is down, with the guest already stopped
			return nil, refusal(codeInjected)
		case request.GetUpload():
			return w.upload(target, request.GetParent().GetId())
		}
		return &workerpb.CaptureResponse{}, nil
	})
}

func (w *faultyWorker) BuildBase(_ context.Context, request *workerpb.BuildBaseRequest) (*workerpb.CaptureResponse, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.taken[request.GetSnapshot().GetId()] = &taken{node: w.node}
	return w.upload(request.GetSnapshot().GetId(), "")
}

// upload registers a manifest and a pack, and cites the parent's packs too.
func (w *faultyWorker) upload(target, parent string) (*workerpb.CaptureResponse, error) {
	if stored := w.taken[target].upload; stored != nil {
		return stored, nil
	}
	var names []string
	for _, kind := range []snapshot.Kind{snapshot.KindManifest, snapshot.KindPack} {
		signed, err := w.catalog.SignUpload(context.Background(), w.node, id.Snapshot(target), kind, 1)
		if err != nil {
			return nil, refusal("snapshot_unwritable")
		}
		names = append(names, signed.GetObjects()[0].GetName())
	}
	if parent != "" {
		names = append(names, w.taken[parent].upload.GetPacks()...)
	}
	w.taken[target].upload = &workerpb.CaptureResponse{
		Manifest: names[0], Packs: names[1:], Compat: &workerpb.Compat{Key: "test"},
		StoredBytes: int64(len(names)-2) * packBytes, // the first pack is the platform's
	}
	return w.taken[target].upload, nil
}

// SetEgress is accepted and forgotten: this worker has no gateway.
func (*faultyWorker) SetEgress(context.Context, *workerpb.Egress) (*workerpb.SetEgressResponse, error) {
	return &workerpb.SetEgressResponse{}, nil
}
