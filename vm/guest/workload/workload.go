// Package workload confines what the agent starts. Each command's tree of
// processes has a cgroup, so that it can be killed whole and its death
// explained, inside one cgroup whose limits leave the agent room to answer.
package workload

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// Making and removing a cgroup is slow, so up to this many clean ones are reused.
	maxSpareGroups = 8

	// Processes that outlive their command count as activity while they use this
	// share of a CPU.
	notableCPUShare = 0.05
	lingerInterval  = time.Second

	// crowdedMargin is how near to its limit on tasks the workload counts as being at it.
	crowdedMargin = 8
)

// Workload is the cgroup of all commands. It is safe for concurrent use.
type Workload struct {
	dir                    string
	commandTasks           uint64
	usage, tasks, maxTasks counters
	limits                 *fsnotify.Watcher // of each group's pids.events

	mu        sync.Mutex
	made      int
	spare     []*group
	trees     map[string]*Tree // by the folder of their group
	lingering map[*Tree]struct{}
	sampling  bool
	busy      bool
	lastBusy  time.Time
}

// Open manages an existing cgroup v2 folder. Where the pids controller is
// enabled, a command that reaches commandTasks processes and threads is killed.
func Open(dir string, commandTasks uint64) (*Workload, error) {
	w := &Workload{dir: dir, commandTasks: commandTasks, trees: map[string]*Tree{}, lingering: map[*Tree]struct{}{}}
	var errs [4]error
	w.usage, errs[0] = openCounters(dir, "cpu.stat")
	w.tasks, errs[1] = openCounters(dir, "pids.current")
	w.maxTasks, errs[2] = openCounters(dir, "pids.max")
	w.limits, errs[3] = fsnotify.NewWatcher()
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	go w.enforceLimits()
	first, err := w.NewTree()
	if err != nil {
		return nil, err
	}
	first.Finish()
	return w, nil
}

// Close stops enforcing limits and lets go of the spare groups. Trees live on.
func (w *Workload) Close() {
	w.limits.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, g := range w.spare {
		g.remove()
	}
	w.spare = nil
}

// NewTree returns an empty tree. Finish or Abandon must follow.
func (w *Workload) NewTree() (*Tree, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	g, err := w.takeGroup()
	if err != nil {
		return nil, fmt.Errorf("making a cgroup: %w", err)
	}
	tree := &Tree{workload: w, group: g}
	w.trees[g.dir] = tree
	return tree, nil
}

func (w *Workload) takeGroup() (*group, error) {
	if last := len(w.spare) - 1; last >= 0 {
		g := w.spare[last]
		w.spare = w.spare[:last]
		return g, nil
	}
	w.made++
	g, err := newGroup(filepath.Join(w.dir, strconv.Itoa(w.made)), w.commandTasks)
	if err != nil {
		return nil, err
	}
	if err := ifPresent(w.limits.Add(filepath.Join(g.dir, "pids.events"))); err != nil {
		g.remove()
		return nil, err
	}
	return g, nil
}

// takeBack keeps or removes an empty group.
func (w *Workload) takeBack(g *group, clean bool) {
	w.mu.Lock()
	delete(w.trees, g.dir)
	keep := clean && len(w.spare) < maxSpareGroups
	if keep {
		w.spare = append(w.spare, g)
	}
	w.mu.Unlock()
	if !keep {
		_ = w.limits.Remove(filepath.Join(g.dir, "pids.events")) // unwatched without the pids controller
		g.remove()
	}
}

// enforceLimits kills each tree that is refused a fork for its size. Left alone,
// a fork bomb would take the CPU and every free slot for ever.
func (w *Workload) enforceLimits() {
	for {
		select {
		case event, open := <-w.limits.Events:
			if !open {
				return
			}
			w.mu.Lock()
			tree := w.trees[filepath.Dir(event.Name)]
			w.mu.Unlock()
			if tree != nil {
				tree.enforceLimit()
			}
		case err, open := <-w.limits.Errors:
			if open { // a tree that goes on forking is reported again
				log.Printf("watching process limits: %v", err)
			}
		}
	}
}

// Crowded reports whether all commands together are at their limit on processes.
func (w *Workload) Crowded() bool {
	limit := w.maxTasks.get("")
	return limit > 0 && w.tasks.get("")+crowdedMargin >= limit
}

// LastBusy returns when processes that outlived their commands last used notable CPU.
func (w *Workload) LastBusy() (last time.Time, now bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lastBusy, w.busy
}

// linger follows a tree whose command has ended, until it is empty.
func (w *Workload) linger(tree *Tree) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lingering[tree] = struct{}{}
	w.busy = true // until a sample says otherwise
	if !w.sampling {
		w.sampling = true
		go w.sampleLingering()
	}
}

// sampleLingering runs only while a tree lingers, so an empty sandbox has no timer.
func (w *Workload) sampleLingering() {
	used, since := w.usage.get("usage_usec"), time.Now()
	for sampling := true; sampling; {
		time.Sleep(lingerInterval)
		w.sweep()
		usedNow, now := w.usage.get("usage_usec"), time.Now()
		busy := float64(usedNow-used) >= notableCPUShare*float64(now.Sub(since).Microseconds())
		used, since = usedNow, now

		w.mu.Lock()
		if busy || w.busy {
			w.lastBusy = now
		}
		sampling = len(w.lingering) > 0
		w.sampling, w.busy = sampling, busy && sampling
		w.mu.Unlock()
	}
}

func (w *Workload) sweep() {
	w.mu.Lock()
	trees := slices.Collect(maps.Keys(w.lingering))
	w.mu.Unlock()
	for _, tree := range trees {
		if tree.releaseIfEmpty() {
			w.mu.Lock()
			delete(w.lingering, tree)
			w.mu.Unlock()
		}
	}
}
