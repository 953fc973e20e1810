package workload

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"
)

const (
	killTimeout = time.Minute
	killPoll    = 5 * time.Millisecond

	settlePoll    = 10 * time.Millisecond
	settleTimeout = 30 * time.Second
	// A tree has settled after this many looks in a row that find it asleep...
	settleAsleep = 3
	// ...or after this many, and one more for each task, that find it no larger.
	settleSteady = 10
)

// Tree is one command's processes and all their descendants.
type Tree struct {
	workload *Workload

	mu       sync.Mutex
	group    *group // nil once the tree has died out
	unclean  bool   // the group was killed or has counted an event, so it is not reused
	overSize bool
}

// Fate is what happened to a tree, apart from its main process's exit.
type Fate struct {
	OutOfMemory  bool // the kernel killed one of its processes for memory
	ProcessLimit bool // it reached its limit on processes, and was killed
}

// FD returns the cgroup's folder, for clone3. It is valid until Finish or Abandon.
func (t *Tree) FD() int { return int(t.group.handle) }

// Alive reports whether the tree may still have processes.
func (t *Tree) Alive() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.group != nil
}

// Kill kills every process and waits until they are gone.
func (t *Tree) Kill(ctx context.Context) error {
	t.mu.Lock()
	err := t.kill()
	t.mu.Unlock()
	if err != nil {
		return err
	}
	return t.awaitEmpty(ctx)
}

func (t *Tree) kill() error {
	if t.group == nil {
		return nil
	}
	t.unclean = true
	return write(t.group.dir, "cgroup.kill", "1")
}

func (t *Tree) awaitEmpty(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	for t.size() > 0 {
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for killed processes to end: %w", ctx.Err())
		case <-time.After(killPoll):
		}
	}
	return nil
}

func (t *Tree) size() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.group == nil {
		return 0
	}
	return t.group.size()
}

// enforceLimit kills the tree if it was ever refused a fork, and reports that.
func (t *Tree) enforceLimit() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.overSize && t.group != nil && t.group.taskEvents.get("max") > 0 {
		t.overSize = true
		if err := t.kill(); err != nil {
			log.Printf("killing a command at its process limit: %v", err)
		}
	}
	return t.overSize
}

// Finish is called once the main process has been reaped. It waits for the rest
// of a tree that was killed or is still multiplying; other survivors live on.
func (t *Tree) Finish() Fate {
	survivors := t.size() > 0
	if survivors {
		t.settle()
	}
	fate := Fate{ProcessLimit: t.enforceLimit(), OutOfMemory: t.group.memory.get("oom_kill") > 0}

	t.mu.Lock()
	killed := t.unclean
	// What survivors do later goes unobserved, so their group is never clean.
	t.unclean = killed || survivors || fate.OutOfMemory
	if !survivors {
		t.release()
	}
	t.mu.Unlock()

	if survivors && (!killed || t.awaitEmpty(context.Background()) != nil || !t.releaseIfEmpty()) {
		t.workload.linger(t)
	}
	return fate
}

// settle waits while the tree keeps growing. A fork bomb's shell exits at once,
// long before the limit that explains it is reached. Counting looks rather than
// time keeps this right when the host starves the VM.
func (t *Tree) settle() {
	var peak, used, asleep, steady uint64
	for deadline := time.Now().Add(settleTimeout); time.Now().Before(deadline); time.Sleep(settlePoll) {
		size, usedNow := t.size(), t.group.usage.get("usage_usec")
		if asleep++; usedNow != used {
			used, asleep = usedNow, 0
		}
		if steady++; size > peak {
			peak, steady = size, 0
		}
		if size == 0 || asleep >= settleAsleep || steady >= settleSteady+peak {
			return
		}
	}
}

// Abandon gives up a tree in which no process could be started.
func (t *Tree) Abandon() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unclean = true
	t.release()
}

func (t *Tree) releaseIfEmpty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.group != nil && t.group.size() == 0 {
		t.release()
	}
	return t.group == nil
}

func (t *Tree) release() {
	t.workload.takeBack(t.group, !t.unclean)
	t.group = nil
}
