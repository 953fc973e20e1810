package fleet_test

import (
	"testing"
	"time"

	"paddock/fleet"
	"paddock/tenants"
	"paddock/tenants/id"
)

var suspendOnTimeout = new(fleet.SuspendOnTimeout)

func (r *rig) expectDeadline(t *testing.T, sandbox id.Sandbox, want time.Time) {
	t.Helper()
	if got := r.expect(t, sandbox, fleet.Running, "").Schedule.Deadline; !got.Equal(want) {
		t.Fatalf("the deadline is %s from now, want %s", got.Sub(r.now()), want.Sub(r.now()))
	}
}

func TestDeadline(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	deleted, suspended := r.create(t, fleet.TimingChange{}), r.create(t, fleet.TimingChange{OnTimeout: suspendOnTimeout})
	paused, extended := r.create(t, fleet.TimingChange{}), r.create(t, fleet.TimingChange{})
	r.succeed(r.server().Pause(r.ctx, r.caller, noKey, paused))(t)
	r.advance(t, fleet.DefaultTimeout-time.Second)
	r.expect(t, deleted, fleet.Running, "")
	r.update(t, extended, fleet.Change{Timing: fleet.TimingChange{Timeout: new(100 * fleet.MaxTimeout)}})
	r.expectDeadline(t, extended, r.now().Add(fleet.MaxTimeout))

	r.advance(t, time.Second)
	r.expect(t, deleted, fleet.Deleted, "timeout")
	r.expect(t, paused, fleet.Deleted, "timeout")
	r.expect(t, extended, fleet.Running, "")
	r.advance(t, 1000*fleet.MaxTimeout)
	r.expect(t, suspended, fleet.Suspended, "")
	r.wake(t, suspended)
	r.expectDeadline(t, suspended, r.now().Add(fleet.DefaultTimeout))
}

func TestAWakeNeverShortensTheDeadline(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sandbox := r.create(t, fleet.TimingChange{Timeout: new(30 * time.Minute)})
	r.advance(t, time.Minute)
	r.wake(t, sandbox)
	r.expectDeadline(t, sandbox, r.now().Add(30*time.Minute))

	latest := r.now().Add(30 * time.Minute)
	r.advance(t, -10*time.Minute) // as on a server whose clock is behind
	r.wake(t, sandbox)
	r.succeed(r.server().Pause(r.ctx, r.caller, noKey, sandbox))(t)
	r.wake(t, sandbox)
	r.expectDeadline(t, sandbox, latest)
}

func TestASuspendThatFailsAtTheDeadlineIsTriedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sandbox := r.create(t, fleet.TimingChange{OnTimeout: suspendOnTimeout})
	r.world.inject(refused, refused, refused, refused) // for every server that takes it up
	r.advance(t, fleet.DefaultTimeout)
	r.expect(t, sandbox, fleet.Running, "")
	r.world.inject()
	r.advance(t, time.Minute)
	r.expect(t, sandbox, fleet.Suspended, "")
}

func TestIdleTimeout(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	timing := fleet.TimingChange{IdleTimeout: new(time.Minute)}
	paused, unreachable := r.create(t, timing), r.create(t, timing)
	r.advance(t, 30*time.Second)
	r.succeed(r.server().Pause(r.ctx, r.caller, noKey, paused))(t)
	r.advance(t, 59*time.Second)
	r.expect(t, paused, fleet.Paused, "")
	r.advance(t, time.Second)
	r.expect(t, paused, fleet.Deleted, "idle")

	// These workers serve no tunnel, and a guest that cannot be asked counts as active.
	r.advance(t, 2*time.Minute)
	r.expect(t, unreachable, fleet.Running, "")
	r.advance(t, fleet.DefaultTimeout)
	r.advance(t, 0)
	r.expect(t, unreachable, fleet.Deleted, "timeout")
}

func TestWakeAt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sandbox, cancelled := r.create(t, fleet.TimingChange{OnTimeout: suspendOnTimeout}), r.create(t, fleet.TimingChange{})
	morning := r.now().Add(8 * time.Hour)
	for _, each := range []id.Sandbox{sandbox, cancelled} {
		r.update(t, each, fleet.Change{WakeAt: &morning})
		r.suspend(t, each)
	}
	r.update(t, cancelled, fleet.Change{WakeAt: &time.Time{}})

	r.wake(t, sandbox) // in the night, after which it times out again
	r.advance(t, 8*time.Hour-time.Second)
	r.expect(t, sandbox, fleet.Suspended, "")
	r.advance(t, time.Second)
	if at := r.expect(t, sandbox, fleet.Running, "").Schedule.WakeAt; !at.IsZero() {
		t.Errorf("wake_at is still %s", at)
	}
	r.expect(t, cancelled, fleet.Suspended, "")

	r.update(t, sandbox, fleet.Change{WakeAt: new(r.now().Add(time.Minute))})
	r.advance(t, time.Minute) // it passes while the sandbox runs
	r.suspend(t, sandbox)
	r.advance(t, time.Hour)
	r.expect(t, sandbox, fleet.Suspended, "")
}

func TestRetentionCountsFromTheLastSuspend(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sandbox := r.create(t, fleet.TimingChange{Retention: new(time.Hour), OnTimeout: suspendOnTimeout})
	r.suspend(t, sandbox)
	r.advance(t, 59*time.Minute)
	r.wake(t, sandbox)
	r.suspend(t, sandbox)
	r.advance(t, 59*time.Minute)
	r.expect(t, sandbox, fleet.Suspended, "")
	r.advance(t, time.Minute)
	r.expect(t, sandbox, fleet.Deleted, "retention")
}

func TestTimersThatFellInAnOutageGetGrace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// The database's clock measures an outage, so this one began 50 minutes ago.
	r.advance(t, -time.Hour)
	after := func(minutes int) *time.Duration { return new(time.Duration(minutes) * time.Minute) }
	before, during := r.create(t, fleet.TimingChange{Timeout: after(5)}), r.create(t, fleet.TimingChange{Timeout: after(30)})
	behindAnother := r.create(t, fleet.TimingChange{Timeout: after(30), CheckpointInterval: after(5)})
	retained, sleeper := r.create(t, fleet.TimingChange{Retention: after(30)}), r.create(t, fleet.TimingChange{Timeout: after(60)})
	r.update(t, sleeper, fleet.Change{WakeAt: new(r.now().Add(30 * time.Minute))})
	r.suspend(t, retained)
	r.suspend(t, sleeper)
	r.exec(t, "UPDATE service_clock SET alive_at = $1", r.now().Add(10*time.Minute))
	r.clock.Store(time.Now().UnixMicro())
	check(t, r.server().Reconcile(r.ctx))
	r.clock.Store(time.Now().UnixMicro())

	r.advance(t, 3*time.Minute)
	r.expect(t, before, fleet.Deleted, "timeout")
	r.expect(t, sleeper, fleet.Running, "")
	r.expect(t, behindAnother, fleet.Running, "")
	r.expect(t, retained, fleet.Suspended, "")
	if deadline := r.expect(t, during, fleet.Running, "").Schedule.Deadline; !deadline.After(r.now()) {
		t.Errorf("the deadline, %s, does not show the grace", deadline)
	}
	r.advance(t, 3*time.Minute)
	r.expect(t, during, fleet.Deleted, "timeout")
	r.expect(t, behindAnother, fleet.Deleted, "timeout")
	r.expect(t, retained, fleet.Deleted, "retention")
}

func TestRollingCheckpointsAreThinnedAndNamedOnesKept(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.advance(t, r.now().Truncate(time.Hour).Sub(r.now())) // so that all fall in one period of each tier
	sandbox := r.create(t, fleet.TimingChange{CheckpointInterval: new(10 * time.Second)})
	named := r.succeed(r.server().TakeCheckpoint(r.ctx, r.caller, noKey, sandbox, "kept"))(t).Outcome.Checkpoint
	for range 8 {
		r.advance(t, 10*time.Second)
	}
	all := must(r.server().Checkpoints(r.ctx, r.caller, sandbox, "", tenants.PageRequest{}))(t).Items
	if len(all) != 6 || all[5].ID != named || !all[0].Rolling || !all[0].CreatedAt.Equal(r.now()) {
		t.Fatalf("want the newest five and the named one, have %+v", all)
	}
}
