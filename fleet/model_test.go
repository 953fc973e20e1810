package fleet_test

import (
	"maps"
	"slices"
	"time"

	"paddock/fleet"
	"paddock/tenants/id"
)

// modelTimeout is every modelled sandbox's timeout.
const modelTimeout = fleet.DefaultTimeout

// facts is what the model knows of a sandbox.
type facts struct {
	State      fleet.State
	Memory     string
	Generation int
	Deadline   time.Time
	OnTimeout  fleet.TimeoutAction
}

func (f facts) inMemory() bool { return f.State == fleet.Running || f.State == fleet.Paused }

func (f facts) running(now time.Time) facts {
	f.State, f.Deadline = fleet.Running, now.Add(modelTimeout)
	return f
}

func (f facts) suspended() facts {
	f.State, f.Deadline = fleet.Suspended, time.Time{}
	return f
}

func (f facts) ended(state fleet.State) facts {
	return facts{State: state, Generation: f.Generation, OnTimeout: f.OnTimeout}
}

// model says what lifecycle calls mean, one at a time.
type model struct {
	Sandboxes   map[id.Sandbox]facts
	Checkpoints map[id.Checkpoint]string // the memory of each
}

func (m model) clone() model { return model{maps.Clone(m.Sandboxes), maps.Clone(m.Checkpoints)} }

const deleteCheckpoint fleet.Kind = "delete checkpoint"

// step is one call, and what came of it.
type step struct {
	Kind       fleet.Kind
	Server     int
	Sandbox    id.Sandbox    // a create fills it in
	Checkpoint id.Checkpoint // a checkpoint fills it in
	FromDisk   bool
	OnTimeout  fleet.TimeoutAction
	Count      int

	Rejected string // the code of the request's error
	Failed   string // the code of the operation's
	Children []id.Sandbox
}

// round is the circumstances of some concurrent calls.
type round struct {
	now  time.Time
	died map[id.Sandbox]bool
}

// futures returns what a sandbox may become with no call.
func (r round) futures(sandbox id.Sandbox, f facts) []facts {
	all := []facts{f}
	if f.inMemory() && r.died[sandbox] {
		all = append(all, f.ended(fleet.Failed))
	}
	if f.inMemory() && !f.Deadline.After(r.now) {
		if f.OnTimeout == fleet.SuspendOnTimeout {
			return append(all, f.suspended())
		}
		return append(all, f.ended(fleet.Deleted))
	}
	return all
}

// explains reports whether the steps, in some order, lead from m to observed.
func (r round) explains(m model, steps []step, observed model) bool {
	if len(steps) == 0 {
		for sandbox, f := range m.Sandboxes {
			if !slices.Contains(r.futures(sandbox, f), observed.Sandboxes[sandbox]) {
				return false
			}
		}
		return len(m.Sandboxes) == len(observed.Sandboxes) && maps.Equal(m.Checkpoints, observed.Checkpoints)
	}
	for i, s := range steps {
		for _, f := range r.futures(s.Sandbox, m.Sandboxes[s.Sandbox]) {
			next := m.clone()
			if r.apply(next, f, s, observed) && r.explains(next, slices.Delete(slices.Clone(steps), i, i+1), observed) {
				return true
			}
		}
	}
	return false
}

// apply changes m, and reports whether a sandbox that was f could have given the step's result.
func (r round) apply(m model, f facts, s step, observed model) bool {
	if f.State != "" {
		m.Sandboxes[s.Sandbox] = f
	}
	reasons := m.rejections(f, s)
	switch {
	case s.Rejected == "no_capacity":
		return len(reasons) == 0 && (s.Kind == fleet.KindCreate || s.Kind == fleet.KindFork || f.State == fleet.Suspended)
	case s.Rejected != "" || len(reasons) > 0:
		return slices.Contains(reasons, s.Rejected)
	case s.Failed == "":
		r.succeed(m, f, s)
		return true
	case s.Kind == fleet.KindCreate:
		m.Sandboxes[s.Sandbox] = facts{State: fleet.Failed, Generation: 1, OnTimeout: s.OnTimeout}
	}
	switch s.Failed { // a failure changes nothing else
	case "preempted":
		return observed.Sandboxes[s.Sandbox].State == fleet.Deleted
	case codeDied:
		return len(r.died) > 0
	default:
		return s.Failed == codeInjected
	}
}

// rejections lists the codes with which a step must be turned down, if any.
func (m model) rejections(f facts, s step) (codes []string) {
	if _, exists := m.Checkpoints[s.Checkpoint]; !exists && s.Checkpoint != "" && s.Kind != fleet.KindCheckpoint {
		codes = append(codes, "checkpoint_not_found")
	}
	allowed := f.inMemory() || f.State == fleet.Suspended
	switch {
	case s.Kind == fleet.KindCreate, s.Kind == fleet.KindDelete, s.Kind == deleteCheckpoint:
		allowed = true
	case s.Kind == fleet.KindPause:
		allowed = f.inMemory()
	case s.Kind == fleet.KindWake && s.FromDisk:
		allowed = f.State == fleet.Suspended
	}
	if !allowed {
		codes = append(codes, "sandbox_"+string(f.State))
	}
	return codes
}

func (r round) succeed(m model, f facts, s step) {
	switch s.Kind {
	case fleet.KindCreate:
		f = facts{Memory: m.Checkpoints[s.Checkpoint], Generation: 1, OnTimeout: s.OnTimeout}.running(r.now)
	case fleet.KindDelete:
		f = f.ended(fleet.Deleted)
	case fleet.KindPause:
		f.State = fleet.Paused
	case fleet.KindSuspend:
		f = f.suspended()
	case fleet.KindWake:
		if f = f.running(r.now); s.FromDisk {
			f.Generation++
		}
	case fleet.KindFork:
		child := f.running(r.now)
		if child.Generation = 1; f.inMemory() {
			child.Deadline = f.Deadline
		}
		for _, sandbox := range s.Children {
			m.Sandboxes[sandbox] = child
		}
	case fleet.KindCheckpoint:
		m.Checkpoints[s.Checkpoint] = f.Memory
	case fleet.KindRollback:
		f = f.running(r.now)
		f.Memory = m.Checkpoints[s.Checkpoint]
		f.Generation++
	default:
		delete(m.Checkpoints, s.Checkpoint)
		return
	}
	m.Sandboxes[s.Sandbox] = f
}
