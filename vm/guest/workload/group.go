package workload

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// group is a cgroup that serves one command at a time.
type group struct {
	dir                                     string
	handle                                  counters // the folder itself
	state, tasks, taskEvents, memory, usage counters
}

func newGroup(dir string, maxTasks uint64) (*group, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	g := &group{dir: dir}
	err := ifPresent(write(dir, "pids.max", strconv.FormatUint(maxTasks, 10)))
	for name, file := range g.files() {
		var openErr error
		*file, openErr = openCounters(dir, name)
		err = errors.Join(err, openErr)
	}
	if err != nil {
		g.remove()
		return nil, err
	}
	return g, nil
}

func (g *group) files() map[string]*counters {
	return map[string]*counters{
		".":             &g.handle,
		"cgroup.events": &g.state,
		"pids.current":  &g.tasks,
		"pids.events":   &g.taskEvents,
		"memory.events": &g.memory,
		"cpu.stat":      &g.usage,
	}
}

// size counts processes and threads, those not yet reaped too. Without the pids
// controller it only tells none from some.
func (g *group) size() uint64 {
	if g.tasks == absent {
		return g.state.get("populated")
	}
	return g.tasks.get("")
}

// remove deletes an empty group, and any that root has made inside it.
func (g *group) remove() {
	for _, file := range g.files() {
		file.close()
	}
	if unix.Rmdir(g.dir) == nil {
		return
	}
	var dirs []string
	_ = filepath.WalkDir(g.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		_ = unix.Rmdir(dir) // one that stays is never used again
	}
}
