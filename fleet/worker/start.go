package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"paddock/fleet/templates/startup"
	"paddock/fleet/workerpb"
	"paddock/vm"
)

// prepareTimeout is how long a guest has to take its clock, entropy and identity.
const prepareTimeout = time.Minute

// Start implements workerpb.WorkerServiceHandler.
func (w *Worker) Start(ctx context.Context, request *workerpb.StartRequest) (*workerpb.StartResponse, error) {
	reply := &workerpb.StartResponse{}
	return reply, w.act(ctx, request.GetFence(), func(ctx context.Context, sb *sandbox) error {
		switch {
		case sb.state.StartFailure != nil:
			return sb.state.StartFailure
		case sb.state.StartedSeq == sb.state.Seq: // a repeat
			reply.FromPool = sb.state.FromPool
			_, err := sb.state.live()
			return err
		}
		err := w.start(ctx, sb, request)
		if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			w.log.Warn("a sandbox could not be started", "sandbox", sb.id, "error", err)
			sb.state.StartFailure = explain(err)
			w.saveOrLog(sb)
		}
		reply.FromPool = sb.state.FromPool
		return err
	})
}

// start makes a machine ready, and only then makes it the sandbox's.
func (w *Worker) start(ctx context.Context, sb *sandbox, request *workerpb.StartRequest) (err error) {
	if w.disk.low.Load() {
		return errDiskFull()
	}
	w.egress.set(request.GetEgress())
	defer w.pool.yield(request.GetSize().VM())()
	next := state{record: record{Seq: sb.state.Seq, StartedSeq: sb.state.Seq, Unprepared: true, Env: request.GetEnv()}}
	next.User, next.Workdir = request.GetStartup().GetUser(), request.GetStartup().GetWorkdir()

	if !request.GetPaused() && !request.GetFromDisk() {
		next.FromPool = w.startPooled(ctx, sb, request.GetSnapshot().GetId(), &next)
	}
	if !next.FromPool {
		w.pool.trim()
		if next.machine, err = w.launch(ctx, request); err != nil {
			return err
		}
		next.Paused = request.GetPaused()
		if err := w.bringUp(ctx, sb, &next, true); err != nil {
			return err
		}
		if request.GetFromDisk() && !next.Paused {
			w.restartService(ctx, sb, next.machine, request.GetStartup())
		}
	}

	previous := sb.state
	next.Machine = next.machine.ID()
	sb.state = next
	if err := w.save(sb); err != nil {
		sb.state = previous
		w.saveOrLog(sb)
		w.retire(sb, next.machine)
		return err
	}
	w.retire(sb, previous.machine)
	w.watch(sb, next.machine)
	return nil
}

// restartService runs a template's start command after a boot. The sandbox is of use even if that fails.
func (w *Worker) restartService(ctx context.Context, sb *sandbox, machine *vm.Machine, s *workerpb.Startup) {
	commands := startup.Commands{Start: s.GetCommand(), User: s.GetCommandUser(), Workdir: s.GetCommandWorkdir()}
	if err := commands.Launch(ctx, machine.Agent()); err != nil {
		w.log.Info("a template's start command could not be run again", "sandbox", sb.id, "error", err)
	}
}

// startPooled gives next a pooled machine of the snapshot, if there is one that works.
func (w *Worker) startPooled(ctx context.Context, sb *sandbox, snapshotID string, next *state) bool {
	machine, err := w.pool.take(ctx, snapshotID)
	if machine == nil {
		return false
	}
	if next.machine = machine; err == nil {
		err = w.bringUp(ctx, sb, next, false)
	} else {
		w.discard(machine)
	}
	if err != nil {
		w.log.Warn("a pooled VM was unfit", "machine", next.machine.ID(), "error", err)
	}
	return err == nil
}

// bringUp puts a new machine behind the sandbox's rules and, unless it is to
// stay paused, runs it. After a failure the machine is gone.
func (w *Worker) bringUp(ctx context.Context, sb *sandbox, next *state, restored bool) error {
	err := w.egress.attach(ctx, sb, next.machine)
	if err == nil && !next.Paused {
		err = w.resume(ctx, sb, next, restored)
	}
	if err != nil {
		w.retire(sb, next.machine)
	}
	return err
}

// launch restores the request's snapshot, paused, or boots from its disk.
func (w *Worker) launch(ctx context.Context, request *workerpb.StartRequest) (*vm.Machine, error) {
	entry, err := w.fetch(ctx, request.GetSnapshot())
	if err != nil {
		return nil, err
	}
	defer entry.Release()
	if request.GetFromDisk() {
		return w.boot(ctx, filepath.Join(entry.Dir(), vm.DiskFile), request.GetSize().VM())
	}
	return w.host.Restore(ctx, newMachineID(), entry.Dir())
}

func (w *Worker) boot(ctx context.Context, disk string, size vm.Size) (*vm.Machine, error) {
	images := w.config.Images
	return w.host.Boot(ctx, newMachineID(), vm.BootConfig{Kernel: images.Kernel.Path, Initramfs: images.Initramfs.Path, Disk: disk, Size: size})
}

// newMachineID names a machine apart from its sandbox, which a pooled one does not have yet.
func newMachineID() string { return strings.ToLower(rand.Text()[:16]) }

// resume runs a machine and sets its clock and entropy, and its identity if it
// has none yet. restored says that its connections are those of a snapshot.
func (w *Worker) resume(ctx context.Context, sb *sandbox, s *state, restored bool) error {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	if pooled := s.Unprepared && !restored; !pooled { // that one runs already
		if err := s.machine.Resume(ctx); err != nil {
			return err
		}
	}
	if !s.Unprepared {
		w.catchUp(ctx, sb, *s)
	} else if err := s.machine.Prepare(ctx, vm.Identity{Hostname: sb.id, Env: sb.gate.env(s.Env), Defaults: s.defaults(), Restored: restored}); err != nil {
		return err
	}
	s.Paused, s.PausedForDisk, s.Unprepared = false, false, false
	return nil
}

// catchUp gives a running guest the time, after it stood still, and the present
// placeholders of its rules. A guest that does not answer harms only itself.
func (w *Worker) catchUp(ctx context.Context, sb *sandbox, s state) {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	if err := s.machine.Prepare(ctx, vm.Identity{Env: sb.gate.env(s.Env)}); err != nil {
		w.log.Warn("a guest's clock and environment could not be set", "sandbox", sb.id, "error", err)
	}
}
