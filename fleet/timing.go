package fleet

import (
	"slices"
	"time"

	"paddock/tenants/fault"
)

// The bounds of a sandbox's time settings.
const (
	DefaultTimeout        = 5 * time.Minute
	MaxTimeout            = 24 * time.Hour // a longer one is cut to this
	MinCheckpointInterval = 5 * time.Second
	MaxWakeAhead          = 10 * 365 * 24 * time.Hour
)

// TimeoutAction is what happens at a deadline or an idle timeout.
type TimeoutAction string

// The actions.
const (
	DeleteOnTimeout  TimeoutAction = "delete"
	SuspendOnTimeout TimeoutAction = "suspend"
)

// LossAction is what becomes of a sandbox whose node is lost, if it has been stored. The empty one is SuspendOnLoss.
type LossAction string

// The actions.
const (
	SuspendOnLoss LossAction = "suspend"
	ResumeOnLoss  LossAction = "resume"
	FailOnLoss    LossAction = "fail"
)

// Timing is a sandbox's time settings. A duration of zero means never.
type Timing struct {
	Timeout            time.Duration `json:"timeout"`
	OnTimeout          TimeoutAction `json:"on_timeout"`
	IdleTimeout        time.Duration `json:"idle_timeout,omitzero"`
	AutoWake           bool          `json:"auto_wake,omitzero"`
	Retention          time.Duration `json:"retention,omitzero"`
	CheckpointInterval time.Duration `json:"checkpoint_interval,omitzero"`
	// DiskOnly has a sandbox that a timeout suspended wake from its disk alone.
	DiskOnly   bool       `json:"disk_only,omitzero"`
	OnNodeLoss LossAction `json:"on_node_loss,omitzero"`
	// Lifetime is the tenant's limit, as of the last call that could move the deadline.
	Lifetime time.Duration `json:"lifetime,omitzero"`
}

// TimingChange sets the fields of a Timing that are not nil.
type TimingChange struct {
	Timeout            *time.Duration
	OnTimeout          *TimeoutAction
	IdleTimeout        *time.Duration
	AutoWake           *bool
	Retention          *time.Duration
	CheckpointInterval *time.Duration
	OnNodeLoss         *LossAction
	DiskOnly           *bool
}

func (c TimingChange) apply(t Timing) (Timing, error) {
	override(&t.Timeout, c.Timeout)
	override(&t.OnTimeout, c.OnTimeout)
	override(&t.IdleTimeout, c.IdleTimeout)
	override(&t.AutoWake, c.AutoWake)
	override(&t.Retention, c.Retention)
	override(&t.DiskOnly, c.DiskOnly)
	override(&t.CheckpointInterval, c.CheckpointInterval)
	override(&t.OnNodeLoss, c.OnNodeLoss)
	t.Timeout = min(t.Timeout, MaxTimeout)
	switch {
	case t.Timeout <= 0 || t.IdleTimeout < 0 || t.Retention < 0:
		return t, fault.Invalidf("the timeout must be positive, and no other duration negative")
	case t.OnTimeout != DeleteOnTimeout && t.OnTimeout != SuspendOnTimeout:
		return t, fault.Invalidf("on_timeout must be %q or %q", DeleteOnTimeout, SuspendOnTimeout)
	case !slices.Contains([]LossAction{"", SuspendOnLoss, ResumeOnLoss, FailOnLoss}, t.OnNodeLoss):
		return t, fault.Invalidf("on_node_loss must be %q, %q or %q", SuspendOnLoss, ResumeOnLoss, FailOnLoss)
	case t.CheckpointInterval != 0 && t.CheckpointInterval < MinCheckpointInterval:
		return t, fault.Invalidf("checkpoint_interval_seconds must be 0 or at least %.0f", MinCheckpointInterval.Seconds())
	}
	return t, nil
}

func override[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

// Schedule is the times that a sandbox's timers count from or to. The zero time means none.
type Schedule struct {
	Deadline    time.Time `json:"deadline,omitzero"`
	WakeAt      time.Time `json:"wake_at,omitzero"`
	SuspendedAt time.Time `json:"suspended_at,omitzero"`
	// StartedAt is when the sandbox was created or last left suspension. Its lifetime counts from there.
	StartedAt time.Time `json:"started_at,omitzero"`
	// HeldAt is when a hold last tried to suspend it, if it has not been woken since.
	HeldAt time.Time `json:"held_at,omitzero"`
	// ReleasedAt is the end of a hold during this suspension. Retention counts afresh from there.
	ReleasedAt time.Time `json:"released_at,omitzero"`
	// ActiveAt is the last activity that the server knows of. The guest is asked
	// for a later one before the idle timeout takes effect.
	ActiveAt       time.Time `json:"active_at,omitzero"`
	CheckpointedAt time.Time `json:"checkpointed_at,omitzero"`
	// ResumeAt is when Paddock put it to sleep, to move or recover it. It is woken as soon as there
	// is room, paused if ResumePaused, with the time that Deadline then left it.
	ResumeAt     time.Time `json:"resume_at,omitzero"`
	ResumePaused bool      `json:"resume_paused,omitzero"`
	// NotBefore holds the timers back, after a failure or an outage.
	NotBefore time.Time `json:"not_before,omitzero"`
	// DiskOnly has the next wake boot the disk, without the memory.
	DiskOnly bool `json:"disk_only,omitzero"`
}

// startRunning makes the sandbox running and starts its timers afresh. The
// deadline never moves earlier.
func (sb *Sandbox) startRunning(now time.Time) {
	sb.State = Running
	if !sb.Schedule.HeldAt.IsZero() { // a hold meant to suspend it, which would have ended its lifetime
		sb.Schedule.StartedAt = time.Time{}
	}
	deadline := later(sb.deadlineIn(sb.Timing.Timeout, now), sb.Schedule.Deadline)
	sb.Schedule = Schedule{Deadline: deadline, StartedAt: sb.Schedule.StartedAt, WakeAt: sb.Schedule.WakeAt, ActiveAt: now, CheckpointedAt: now}
}

// deadlineIn starts the lifetime unless it has begun, and returns a timeout's end
// within it. A lifetime that was lowered takes back nothing that was granted.
func (sb *Sandbox) deadlineIn(timeout time.Duration, now time.Time) time.Time {
	if sb.Schedule.StartedAt.IsZero() {
		sb.Schedule.StartedAt = now
	}
	deadline := now.Add(timeout)
	if last := later(sb.Schedule.StartedAt.Add(sb.Timing.Lifetime), sb.Schedule.Deadline); sb.Timing.Lifetime > 0 && last.Before(deadline) {
		return last
	}
	return deadline
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// timer names one thing that happens to a sandbox at a set time.
type timer string

const (
	noTimer         timer = ""
	deadlineTimer   timer = "timeout"
	idleTimer       timer = "idle"
	wakeTimer       timer = "wake_at"
	resumeTimer     timer = "resume"
	retentionTimer  timer = "retention"
	checkpointTimer timer = "rolling"
)

// nextTimer returns the timer that fires first, and when.
func (sb *Sandbox) nextTimer() (timer, time.Time) {
	next, at := noTimer, time.Time{}
	consider := func(candidate timer, applies bool, when time.Time) {
		if applies && !when.IsZero() && (next == noTimer || when.Before(at)) {
			next, at = candidate, when
		}
	}
	timing, schedule := sb.Timing, sb.Schedule
	consider(wakeTimer, sb.State != Creating, schedule.WakeAt)
	consider(resumeTimer, sb.State == Suspended, schedule.ResumeAt)
	consider(deadlineTimer, sb.State.inMemory(), schedule.Deadline)
	consider(idleTimer, sb.State.inMemory() && timing.IdleTimeout > 0, schedule.ActiveAt.Add(timing.IdleTimeout))
	consider(retentionTimer, sb.State == Suspended && timing.Retention > 0, later(schedule.SuspendedAt, schedule.ReleasedAt).Add(timing.Retention))
	consider(checkpointTimer, sb.State == Running && timing.CheckpointInterval > 0, schedule.CheckpointedAt.Add(timing.CheckpointInterval))
	if at.Before(schedule.NotBefore) {
		at = schedule.NotBefore
	}
	return next, at
}

func (sb *Sandbox) dueAt() *time.Time {
	next, at := sb.nextTimer()
	if next == noTimer {
		return nil
	}
	return &at
}
