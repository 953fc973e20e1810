// Package cgroup holds a VMM to limits of memory, CPU and processes, on cgroup
// v1, hybrid and v2 hosts. Its groups hang from the root of each hierarchy, so
// that whatever stops the caller's own cgroup leaves them running.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const mountPoint = "/sys/fs/cgroup"

var (
	// required are the controllers that the limits need.
	required = []string{"memory", "cpu", "pids"}
	// joined are the v1 hierarchies that a group is part of, where they exist.
	// Service managers and container runtimes find what to kill by the last two.
	joined = []string{"memory", "cpu", "pids", "cpuacct", "freezer", "name=systemd"}
)

// A Tree is a set of groups that share a name.
type Tree struct {
	name    string
	v1      map[string]string // mount points by controller; empty on a v2 host
	unified string            // the v2 mount point, if any
}

// Open finds the host's hierarchies, and changes nothing. The error says what
// the host lacks.
func Open(name string) (*Tree, error) {
	mounts, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return nil, err
	}
	t := parseMounts(string(mounts))
	t.name = name
	var available []string
	if t.Version() == 2 {
		controllers, _ := os.ReadFile(filepath.Join(t.unified, "cgroup.controllers")) // unreadable is as good as none
		available = strings.Fields(string(controllers))
	}
	for _, controller := range required {
		if t.v1[controller] == "" && !slices.Contains(available, controller) {
			return nil, fmt.Errorf("the cgroup controller %q is not available under %s: mount cgroup2 there, and enable the controller on the kernel's command line", controller, mountPoint)
		}
	}
	return t, nil
}

func parseMounts(mounts string) *Tree {
	t := &Tree{v1: map[string]string{}}
	for line := range strings.Lines(mounts) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[1] != mountPoint && filepath.Dir(fields[1]) != mountPoint {
			continue
		}
		switch fields[2] {
		case "cgroup2":
			t.unified = fields[1]
		case "cgroup":
			for option := range strings.SplitSeq(fields[3], ",") {
				if slices.Contains(joined, option) {
					t.v1[option] = fields[1]
				}
			}
		}
	}
	return t
}

// Version is that of the hierarchy with the controllers: 1 on a hybrid host.
func (t *Tree) Version() int {
	if t.unified != "" && t.v1["memory"] == "" {
		return 2
	}
	return 1
}

// Group names a group of the tree, which need not exist.
//
// On v2 the groups share a parent, without which systemd would be free to turn
// their controllers off. On v1 they need none, and so a group in the background
// yields to all of the host rather than to its siblings alone.
func (t *Tree) Group(name string) *Group {
	g := &Group{tree: t, name: t.name + "-" + name}
	if t.Version() == 2 {
		g.name = filepath.Join(t.name, "vm-"+name)
	}
	return g
}

// Remove removes the groups' parent, if there is one. It fails while any remain.
func (t *Tree) Remove() error {
	if t.Version() != 2 {
		return nil
	}
	if err := os.Remove(filepath.Join(t.unified, t.name)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// delegate makes the parent of a v2 host's groups, and hands it the controllers.
func (t *Tree) delegate() error {
	parent := filepath.Join(t.unified, t.name)
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	for _, dir := range []string{t.unified, parent} {
		if err := write(filepath.Join(dir, "cgroup.subtree_control"), "+"+strings.Join(required, " +")); err != nil {
			return fmt.Errorf("%w (a container needs the host's cgroup namespace)", err)
		}
	}
	return nil
}
