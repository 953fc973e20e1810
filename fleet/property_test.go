package fleet_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"paddock/fleet"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const modelSubject = "alice"

var mishaps = rapid.SliceOfN(rapid.SampledFrom([]mishap{
	delivered, delivered, slow, callLost, replyLost, callLate, duplicated, refused, diesBefore, diesAfter,
}), 0, 8)

// TestLifecycleFollowsTheModel plays rounds of concurrent calls, through two
// servers and a script of faults. After each, the operations must have ended, the
// workers must hold exactly what the database says, and some order of the calls
// must explain every result, state and memory. -rapid.seed repeats a run's draws.
func TestLifecycleFollowsTheModel(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	rapid.Check(t, func(t *rapid.T) {
		g := newGame(t, r)
		g.play(t, []step{g.drawStep(t, fleet.KindCreate)})
		for range rapid.IntRange(1, 6).Draw(t, "rounds") {
			g.write(t)
			r.world.inject(mishaps.Draw(t, "mishaps")...)
			r.clock.Add(rapid.SampledFrom([]time.Duration{0, 0, 0, time.Minute, modelTimeout}).Draw(t, "wait").Microseconds())
			steps := make([]step, rapid.IntRange(1, 4).Draw(t, "calls"))
			for i := range steps {
				steps[i] = g.drawStep(t, rapid.SampledFrom([]fleet.Kind{
					fleet.KindSuspend, fleet.KindWake, fleet.KindCheckpoint, fleet.KindFork, fleet.KindRollback, fleet.KindPause,
					fleet.KindCreate, fleet.KindDelete, deleteCheckpoint,
				}).Draw(t, "kind"))
			}
			g.play(t, steps)
		}
		g.erase(t)
	})
}

// game is one run of the property.
type game struct {
	*rig
	model  model
	writes int
	// In the order of their making, so that a seed draws the same ones.
	sandboxes   []id.Sandbox
	checkpoints []step
}

// newGame also clears what a failed run has left.
func newGame(t *rapid.T, r *rig) *game {
	for i := range r.servers {
		r.restart(i)
	}
	r.exec(t, "DELETE FROM checkpoints; DELETE FROM sandboxes; UPDATE nodes SET reserved_memory_mib = 0, reserved_disk_mib = 0")
	r.world.locked(func() {
		r.world.script, r.world.late, r.world.illegal = nil, nil, nil
		for _, worker := range r.world.workers {
			clear(worker.guests)
		}
	})
	return &game{rig: r, model: model{map[id.Sandbox]facts{}, map[id.Checkpoint]string{}}}
}

// write changes the memory of every running sandbox.
func (g *game) write(t *rapid.T) {
	g.world.eachVM(func(_ id.Node, sandbox id.Sandbox, vm *guest) {
		if f := g.model.Sandboxes[sandbox]; f.State == fleet.Running {
			g.writes++
			vm.memory += fmt.Sprint(" ", g.writes)
			f.Memory += fmt.Sprint(" ", g.writes)
			g.model.Sandboxes[sandbox] = f
		}
	})
	t.Logf("model: %+v", g.model)
}

func (g *game) drawStep(t *rapid.T, kind fleet.Kind) step {
	s := step{Kind: kind, Server: rapid.IntRange(0, 1).Draw(t, "server")}
	var checkpoint step
	if len(g.checkpoints) > 0 {
		checkpoint = g.checkpoints[rapid.IntRange(0, len(g.checkpoints)-1).Draw(t, "checkpoint")]
	} else if kind == fleet.KindRollback || kind == deleteCheckpoint {
		s.Kind = fleet.KindCheckpoint
	}
	switch s.Kind {
	case fleet.KindCreate:
		s.OnTimeout = rapid.SampledFrom([]fleet.TimeoutAction{fleet.SuspendOnTimeout, fleet.DeleteOnTimeout}).Draw(t, "on_timeout")
		s.Checkpoint = checkpoint.Checkpoint
	case fleet.KindRollback:
		s.Sandbox, s.Checkpoint = checkpoint.Sandbox, checkpoint.Checkpoint
	case deleteCheckpoint:
		s.Checkpoint = checkpoint.Checkpoint
	default:
		s.Sandbox = g.sandboxes[rapid.IntRange(0, len(g.sandboxes)-1).Draw(t, "sandbox")]
		s.Count = rapid.IntRange(1, 3).Draw(t, "children")
		s.FromDisk = kind == fleet.KindWake && rapid.IntRange(0, 3).Draw(t, "from_disk") == 3
	}
	return s
}

func (r *rig) call(s step) (fleet.Operation, error) {
	server, ctx, caller := r.servers[s.Server].Load(), r.ctx, r.caller
	switch s.Kind {
	case fleet.KindCreate:
		return server.Create(ctx, caller, noKey, fleet.Spec{Subject: modelSubject, Checkpoint: s.Checkpoint, Timing: fleet.TimingChange{OnTimeout: &s.OnTimeout}})
	case fleet.KindDelete:
		return server.Delete(ctx, caller, s.Sandbox)
	case fleet.KindPause:
		return server.Pause(ctx, caller, noKey, s.Sandbox)
	case fleet.KindSuspend:
		return server.Suspend(ctx, caller, noKey, s.Sandbox)
	case fleet.KindWake:
		return server.Wake(ctx, caller, noKey, s.Sandbox, s.FromDisk)
	case fleet.KindFork:
		return server.Fork(ctx, caller, noKey, s.Sandbox, s.Count)
	case fleet.KindCheckpoint:
		return server.TakeCheckpoint(ctx, caller, noKey, s.Sandbox, "")
	case fleet.KindRollback:
		return server.Rollback(ctx, caller, noKey, s.Sandbox, s.Checkpoint, false)
	default:
		return fleet.Operation{}, server.DeleteCheckpoint(ctx, caller, s.Checkpoint)
	}
}

// race runs calls at once, beside a server's crash, late calls to workers and
// collection, until everything has settled.
func (g *game) race(t *rapid.T, calls ...func()) {
	meanwhile := []func(){func() { g.world.deliverLate() }, func() {
		if err := g.config.Snapshots.Collect(g.ctx); err != nil {
			t.Errorf("%v", err)
		}
	}}
	if crash := rapid.IntRange(0, 5).Draw(t, "server to crash") - 4; crash >= 0 {
		meanwhile = append(meanwhile, func() { g.restart(crash) })
	}
	calls = slices.Concat(calls, meanwhile)
	delays := rapid.SliceOfN(rapid.IntRange(0, 12), len(calls), len(calls)).Draw(t, "delays in ms")
	var group sync.WaitGroup
	var returned atomic.Int64
	for i, call := range calls {
		group.Go(func() {
			time.Sleep(time.Duration(delays[i]) * time.Millisecond)
			call()
			returned.Add(1)
		})
	}
	g.until(t, func() error {
		if int(returned.Load()) < len(calls) {
			return errors.New("a call has not returned")
		}
		return g.idle(t)
	})
	group.Wait()
	g.world.inject()
	g.settle(t)
}

func (g *game) play(t *rapid.T, steps []step) {
	ops, errs := make([]fleet.Operation, len(steps)), make([]error, len(steps))
	var calls []func()
	for i, s := range steps {
		calls = append(calls, func() { ops[i], errs[i] = g.call(s) })
	}
	g.race(t, calls...)
	for i := range steps {
		g.record(t, &steps[i], ops[i], errs[i])
	}
	this := round{now: g.now()}
	g.world.locked(func() { this.died, g.world.died = g.world.died, map[id.Sandbox]bool{} })
	observed := g.observe(t)
	if !this.explains(g.model, steps, observed) {
		t.Fatalf("no order of these calls is legal:\n%+v\nbefore: %+v\nafter:  %+v\nat %s, with the deaths %v (errors: %v)",
			steps, g.model, observed, this.now, this.died, errs)
	}
	g.model = observed
}

// record fills in what came of a step.
func (g *game) record(t *rapid.T, s *step, op fleet.Operation, err error) {
	if err != nil {
		s.Rejected = fault.From(err).Code
	}
	if err != nil || s.Kind == deleteCheckpoint {
		return
	}
	outcome := must(g.server().Operation(g.ctx, g.caller, op.ID))(t).Outcome
	if s.Kind == fleet.KindCreate {
		s.Sandbox, g.sandboxes = op.Sandbox, append(g.sandboxes, op.Sandbox)
	}
	switch {
	case outcome.Fault != nil:
		s.Failed = outcome.Fault.Code
	case s.Kind == fleet.KindCheckpoint:
		s.Checkpoint = outcome.Checkpoint
		g.checkpoints = append(g.checkpoints, *s)
	case s.Kind == fleet.KindFork:
		if s.Children, g.sandboxes = outcome.Sandboxes, append(g.sandboxes, outcome.Sandboxes...); len(s.Children) != s.Count {
			t.Fatalf("a fork of %d made %d", s.Count, len(s.Children))
		}
	}
}

// observe leaves out the children of failed forks, which must be deleted.
func (g *game) observe(t *rapid.T) model {
	memory := g.storedMemory(t)
	g.world.eachVM(func(_ id.Node, sandbox id.Sandbox, vm *guest) { memory[string(sandbox)] = vm.memory })
	observed := model{map[id.Sandbox]facts{}, map[id.Checkpoint]string{}}
	page := tenants.PageRequest{Limit: 100}
	for _, state := range []fleet.State{"", fleet.Deleted} {
		for _, sb := range must(g.server().Sandboxes(g.ctx, g.caller, fleet.Filter{State: state}, page))(t).Items {
			f := facts{sb.State, memory[string(sb.ID)], sb.Generation, sb.Schedule.Deadline.UTC(), sb.Timing.OnTimeout}
			if f.inMemory() && !f.Deadline.After(g.now()) && !sb.Schedule.NotBefore.After(g.now()) {
				t.Fatalf("sandbox %s has outlived its deadline", sb.ID)
			}
			if sb.EndReason != "fork_failed" {
				observed.Sandboxes[sb.ID] = f
			}
		}
	}
	for _, checkpoint := range must(g.server().Checkpoints(g.ctx, g.caller, "", "", page))(t).Items {
		observed.Checkpoints[checkpoint.ID] = memory[string(checkpoint.ID)]
	}
	return observed
}

// storedMemory returns the memory of each suspended sandbox and each checkpoint, all of which must be committed.
func (g *game) storedMemory(t *rapid.T) map[string]string {
	rows := must(g.db.System().Query(g.ctx, `SELECT owner.id, s.id, s.manifest FROM snapshots s JOIN (
		SELECT id, snapshot_id FROM sandboxes WHERE state = 'suspended' UNION ALL SELECT id, snapshot_id FROM checkpoints
	) owner ON owner.snapshot_id = s.id`))(t)
	defer rows.Close()
	memory := map[string]string{}
	for rows.Next() {
		var owner, snapshot, manifest string
		check(t, rows.Scan(&owner, &snapshot, &manifest))
		if manifest == "" {
			t.Fatalf("%s stands on a snapshot that is not stored", owner)
		}
		g.world.locked(func() { memory[owner] = g.world.taken[snapshot].memory })
	}
	check(t, rows.Err())
	return memory
}

// erase removes everything through both servers at once, and looks for leaks.
func (g *game) erase(t *rapid.T) {
	g.world.inject(mishaps.Draw(t, "mishaps")...)
	var errs [2]error
	g.race(t,
		func() { _, errs[0] = g.servers[0].Load().EraseSubject(g.ctx, g.caller, modelSubject) },
		func() { _, errs[1] = g.servers[1].Load().EraseSubject(g.ctx, g.caller, modelSubject) })
	check(t, errors.Join(errs[:]...))
	for g.world.deliverLate() {
		check(t, g.world.holdsOnly(nil))
	}
	for range 2 { // an abandoned upload pins its parent for one pass
		check(t, g.config.Snapshots.Collect(g.ctx))
	}
	for leak, query := range map[string]string{
		"sandboxes":    "sandboxes WHERE state <> 'deleted'",
		"checkpoints":  "checkpoints",
		"reservations": "nodes WHERE reserved_memory_mib + reserved_disk_mib > 0",
		"snapshots":    "snapshots WHERE id NOT IN (SELECT snapshot_id FROM base_snapshots)",
		"objects":      "bucket_objects WHERE delete_after IS NULL AND name NOT IN (SELECT name FROM citations WHERE tenant_id IS NULL)",
	} {
		if left := g.count(t, "SELECT count(*) FROM "+query); left > 0 {
			t.Fatalf("%d %s are left", left, leak)
		}
	}
}
