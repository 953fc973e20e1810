package fleet_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"paddock/fleet"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// stall begins an operation while the workers are silent, and checks that it stays open.
func (r *rig) stall(t *testing.T, begin func() (fleet.Operation, error)) fleet.Operation {
	t.Helper()
	r.world.setDown(true)
	op := must(begin())(t)
	r.tick(t)
	if op = must(r.server().Operation(r.ctx, r.caller, op.ID))(t); op.EndedAt != nil {
		t.Fatalf("the %s ended with no worker: %+v", op.Kind, op.Outcome)
	}
	return op
}

func (r *rig) expectFailure(t *testing.T, op fleet.Operation, code string) {
	t.Helper()
	if f := r.finish(t, op).Outcome.Fault; f == nil || f.Code != code {
		t.Fatalf("the %s ended with the fault %v, want %s", op.Kind, f, code)
	}
}

func TestDeleteEndsAnyOperation(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, kind := range []fleet.Kind{fleet.KindCreate, fleet.KindPause, fleet.KindSuspend, fleet.KindWake, fleet.KindFork, fleet.KindCheckpoint} {
		s := step{Kind: kind, Count: 2, OnTimeout: fleet.DeleteOnTimeout}
		if kind != fleet.KindCreate {
			s.Sandbox = r.create(t, fleet.TimingChange{})
		}
		if kind == fleet.KindWake {
			r.suspend(t, s.Sandbox)
		}
		op := r.stall(t, func() (fleet.Operation, error) { return r.call(s) })
		first := must(r.server().Delete(r.ctx, r.caller, op.Sandbox))(t)
		r.expectFailure(t, op, "preempted")
		second := must(r.servers[1].Load().Delete(r.ctx, r.caller, op.Sandbox))(t)
		if second.ID != first.ID || second.EndedAt != nil {
			t.Fatalf("a second delete during a %s did not join the first: %+v", kind, second)
		}
		r.world.setDown(false)
		r.succeed(second, nil)(t)
		r.settle(t)
		if left := r.count(t, "SELECT count(*) FROM sandboxes WHERE state <> 'deleted'"); left > 0 {
			t.Fatalf("a delete during a %s left %d sandboxes", kind, left)
		}
	}
}

func TestAnOldOperationFailsOnlyIfItsWorkerIsSilent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sandbox := r.create(t, fleet.TimingChange{Timeout: new(fleet.MaxTimeout)})
	checkpoint := r.succeed(r.server().TakeCheckpoint(r.ctx, r.caller, noKey, sandbox, ""))(t).Outcome.Checkpoint
	rollback := r.stall(t, func() (fleet.Operation, error) {
		return r.server().Rollback(r.ctx, r.caller, noKey, sandbox, checkpoint, false)
	})
	r.restart(0)
	r.restart(1)
	r.world.setDown(false)
	r.advance(t, 2*time.Hour)
	r.succeed(rollback, nil)(t)

	suspend := r.stall(t, func() (fleet.Operation, error) { return r.server().Suspend(r.ctx, r.caller, noKey, sandbox) })
	r.exec(t, "UPDATE nodes SET seen_at = now() - interval '2 hours'")
	r.clock.Add(2 * time.Hour.Microseconds())
	r.expectFailure(t, suspend, "worker_no_answer")
	r.world.setDown(false)
	r.settle(t)
	r.expect(t, sandbox, fleet.Running, "")
}

func TestADeleteDoesNotWaitForALostNode(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sandbox := r.create(t, fleet.TimingChange{})
	op := r.stall(t, func() (fleet.Operation, error) { return r.server().Delete(r.ctx, r.caller, sandbox) })
	r.exec(t, "UPDATE nodes SET seen_at = now() - interval '1 hour'")
	r.succeed(op, nil)(t)
	r.world.setDown(false)
	r.settle(t) // which the VM would prevent
}

func TestAForkMakesAllItsChildrenOrNone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	parent := r.create(t, fleet.TimingChange{})
	fork := func() (fleet.Operation, error) { return r.server().Fork(r.ctx, r.caller, noKey, parent, 3) }
	children := func() []fleet.Sandbox {
		return must(r.server().Sandboxes(r.ctx, r.caller, fleet.Filter{Parent: parent}, tenants.PageRequest{}))(t).Items
	}
	r.restart(0) // so that no repeat of the create takes a turn of the script
	r.restart(1)
	r.world.inject(delivered, delivered, delivered, refused) // the capture, and the last of three starts
	op := must(fork())(t)
	r.expectFailure(t, r.server().Await(r.ctx, op), codeInjected)
	r.settle(t)
	if left := children(); len(left) > 0 {
		t.Fatalf("a failed fork left %+v", left)
	}

	op = r.stall(t, fork)
	must(r.server().Delete(r.ctx, r.caller, children()[0].ID))(t)
	r.world.setDown(false)
	r.succeed(op, nil)(t)
	r.settle(t)
	if left := children(); len(left) != 2 || left[0].State != fleet.Running || left[1].State != fleet.Running {
		t.Fatalf("deleting one child of three left %+v", left)
	}
}

func TestAForkDoesNotResumeAChildThatIsBeingSuspended(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	parent := r.create(t, fleet.TimingChange{})
	r.restart(0)
	r.restart(1)
	r.world.inject(append([]mishap{delivered, delivered}, slices.Repeat([]mishap{callLost}, 10_000)...)...)
	fork := must(r.server().Fork(r.ctx, r.caller, noKey, parent, 1))(t)
	for giveUp := time.Now().Add(patience); fork.Outcome == nil && time.Now().Before(giveUp); time.Sleep(time.Millisecond) {
		fork = must(r.server().Operation(r.ctx, r.caller, fork.ID))(t)
	}
	child := fork.Outcome.Sandboxes[0]
	suspend := must(r.server().Suspend(r.ctx, r.caller, noKey, child))(t)
	lost := 0
	r.until(t, func() error { // both are tried many times, and the world looks at each call
		if r.world.locked(func() { lost = 10_000 - len(r.world.script) }); lost < 30 {
			return errors.New("too few calls have come")
		}
		return nil
	})
	r.world.inject()
	r.succeed(suspend, nil)(t)
	r.settle(t)
	r.expect(t, child, fleet.Suspended, "")
}

func TestAnErasureLeavesNoTextOfTheSubjects(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	private := map[string]string{"note": "private"}
	sandbox := r.succeed(r.server().Create(r.ctx, r.caller, noKey, fleet.Spec{Subject: "alice", Env: private, Labels: private}))(t).Sandbox
	for range 2 { // running, then suspended
		taken := r.succeed(r.server().TakeCheckpoint(r.ctx, r.caller, noKey, sandbox, "private"))(t).Outcome.Checkpoint
		if name := must(r.server().Checkpoint(r.ctx, r.caller, taken))(t).Name; name != "private" {
			t.Errorf("the checkpoint is named %q", name)
		}
		r.suspend(t, sandbox)
	}
	r.succeed(r.server().EraseSubject(r.ctx, r.caller, "alice"))(t)
	for _, table := range []string{"sandboxes", "sandbox_events", "checkpoints", "operations"} {
		if r.count(t, "SELECT count(*) FROM "+table+" r WHERE r::text LIKE '%private%'") > 0 {
			t.Errorf("some is left in %s", table)
		}
	}
}

func TestTheRowFollowsWhatOnlyTheWorkerKnows(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	dead, heavy := r.create(t, fleet.TimingChange{}), r.create(t, fleet.TimingChange{})
	r.world.eachVM(func(_ id.Node, sandbox id.Sandbox, g *guest) {
		if g.paused, g.pausedForDisk = true, true; sandbox == dead {
			r.world.kill(sandbox, g)
		}
	})
	r.settle(t)
	r.expect(t, dead, fleet.Failed, codeDied)
	r.expect(t, heavy, fleet.Paused, "")
	events := must(r.server().Events(r.ctx, r.caller, heavy, tenants.PageRequest{}))(t).Items
	if cause := events[len(events)-1].Cause; cause != "host_disk_full" {
		t.Errorf("it was paused for %q", cause)
	}
}

func TestAVMThatTheDatabaseDoesNotKnowIsPaused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.create(t, fleet.TimingChange{})
	r.exec(t, "DELETE FROM sandboxes")
	r.world.eachVM(func(_ id.Node, _ id.Sandbox, g *guest) { g.asked = nil }) // with no row there is no new number to take
	r.until(t, func() error {
		err := errors.New("there is no paused VM")
		r.world.eachVM(func(_ id.Node, _ id.Sandbox, g *guest) {
			if g.paused {
				err = nil
			}
		})
		return err
	})
}

func TestAForkKeepsToTheKeysProfiles(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	parent := r.succeed(r.server().Create(r.ctx, r.caller, noKey, fleet.Spec{Egress: fleet.EgressChoice{Profile: "open"}}))(t).Sandbox
	limited := r.caller
	limited.EgressProfiles = []string{"packages"}
	if _, err := r.server().Fork(r.ctx, limited, noKey, parent, 1); err == nil || fault.From(err).Code != "egress_profile_forbidden" {
		t.Errorf("a key without the parent's profile got %v", err)
	}
	limited.EgressProfiles = []string{"open"}
	child := r.succeed(r.server().Fork(r.ctx, limited, noKey, parent, 1))(t).Outcome.Sandboxes[0]
	if got := r.expect(t, child, fleet.Running, "").Egress.Profile; got != "open" {
		t.Errorf("the child has the profile %q", got)
	}
}
