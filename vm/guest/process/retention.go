package process

import (
	"slices"
	"time"

	"paddock/vm/guestpb"
)

// finish publishes a process's exit, and lets go of older ones to make room.
func (t *Table) finish(p *Process, exit *guestpb.Exit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.finished) >= MaxFinished {
		if !t.forgetOne() {
			break
		}
	}
	t.finished = append(t.finished, p)
	t.lastExit = time.Now()
	t.dropOldOutput()
	p.exit = exit
	close(p.done)
}

func (t *Table) makeRoom() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.forgetOne()
}

// forgetOne forgets the oldest finished process that has no reader. One with
// survivors goes last, because Kill needs its id to reach them.
func (t *Table) forgetOne() bool {
	i := slices.IndexFunc(t.finished, func(p *Process) bool { return !p.tree.Alive() && p.log.Drop() })
	if i < 0 {
		i = slices.IndexFunc(t.finished, func(p *Process) bool { return p.log.Drop() })
	}
	if i < 0 {
		return false
	}
	delete(t.byID, t.finished[i].info.GetId())
	t.finished = slices.Delete(t.finished, i, i+1)
	return true
}

// dropOldOutput turns the output of the oldest finished processes into gaps.
func (t *Table) dropOldOutput() {
	if t.outputs.Used() <= MaxFinishedOutputBytes {
		return
	}
	held := 0
	for _, p := range slices.Backward(t.finished) {
		if held += p.log.Held(); held > MaxFinishedOutputBytes {
			p.log.Drop()
		}
	}
}
