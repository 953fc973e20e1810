package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cpuPeriod = 100_000 // microseconds
	firstPoll = 200 * time.Microsecond
	maxPoll   = 20 * time.Millisecond
)

// A Group is one cgroup, or on v1 one in each hierarchy.
type Group struct {
	tree *Tree
	name string // below a hierarchy's root
}

// Limits is what a group's processes may use together.
type Limits struct {
	MemoryBytes int64 // page cache counts, and is reclaimed to stay within it
	MilliCPUs   int
	Tasks       int // processes and threads
}

// Dirs lists the group's folders, one for each hierarchy.
func (g *Group) Dirs() []string {
	dirs := g.v1Dirs()
	if g.tree.unified != "" {
		dirs = append(dirs, filepath.Join(g.tree.unified, g.name))
	}
	return dirs
}

func (g *Group) v1Dirs() []string {
	var dirs []string
	for _, root := range g.tree.v1 {
		dirs = append(dirs, filepath.Join(root, g.name))
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// file is the path of a control file, whose name starts with its controller's.
func (g *Group) file(name string) string {
	if g.v2() {
		return filepath.Join(g.tree.unified, g.name, name)
	}
	controller, _, _ := strings.Cut(name, ".")
	return filepath.Join(g.tree.v1[controller], g.name, name)
}

func (g *Group) v2() bool { return g.tree.Version() == 2 }

// Create makes the group. After a failure, Remove clears what was made.
func (g *Group) Create(l Limits) error {
	if g.v2() {
		if err := g.tree.delegate(); err != nil {
			return err
		}
	}
	for _, dir := range g.Dirs() {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	memory, quota := strconv.FormatInt(l.MemoryBytes, 10), l.MilliCPUs*cpuPeriod/1000
	err := write(g.file("pids.max"), strconv.Itoa(l.Tasks))
	// Swap would put a guest's memory on the host's disk, and lift its limit.
	if g.v2() {
		return errors.Join(err,
			write(g.file("memory.max"), memory),
			ifPresent(write(g.file("memory.swap.max"), "0")),
			write(g.file("cpu.max"), fmt.Sprint(quota, cpuPeriod)))
	}
	return errors.Join(err,
		write(g.file("memory.limit_in_bytes"), memory),
		write(g.file("memory.swappiness"), "0"),
		write(g.file("cpu.cfs_period_us"), strconv.Itoa(cpuPeriod)),
		write(g.file("cpu.cfs_quota_us"), strconv.Itoa(quota)))
}

// SetBackground gives the group the least share of busy CPUs, or the usual one.
func (g *Group) SetBackground(on bool) error {
	file, least, usual := "cpu.shares", "2", "1024"
	if g.v2() {
		file, least, usual = "cpu.weight", "1", "100"
	}
	idle, weight := "0", usual
	if on {
		idle, weight = "1", least
	}
	// An idle group (Linux 5.15) is also pre-empted at once, and takes no weight.
	if err := write(g.file("cpu.idle"), idle); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return write(g.file(file), weight)
}

// joinScript moves the shell into the v1 folders that precede "--", then becomes
// the command that follows. A thread that moves itself avoids the kernel's
// global lock, which costs tens of milliseconds.
const joinScript = `while [ "$1" != -- ]; do echo 0 >"$1/tasks" || exit; shift; done; shift; exec "$@"`

// Start starts cmd.Args in the group: the program never runs outside it. The
// program is looked for in the PATH of cmd.Env, and cmd.Path is ignored.
func (g *Group) Start(cmd *exec.Cmd) error {
	cmd.Path = "/bin/sh"
	cmd.Args = slices.Concat([]string{"sh", "-c", joinScript, "sh"}, g.v1Dirs(), []string{"--"}, cmd.Args)
	if g.tree.unified != "" {
		dir, err := os.Open(filepath.Join(g.tree.unified, g.name))
		if err != nil {
			return err
		}
		defer dir.Close()
		if cmd.SysProcAttr == nil {
			cmd.SysProcAttr = &syscall.SysProcAttr{}
		}
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	}
	return cmd.Start()
}

// PIDs lists the group's living processes: none if the group does not exist.
func (g *Group) PIDs() ([]int, error) {
	var pids []int
	// A process that is starting is in some of the hierarchies only.
	for _, dir := range g.Dirs() {
		text, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		if ifPresent(err) != nil {
			return nil, err
		}
		for field := range strings.FieldsSeq(string(text)) {
			pid, err := strconv.Atoi(field)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", dir, err)
			}
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids), nil
}

// Holds reports whether a process is in the group.
func (g *Group) Holds(pid int) (bool, error) {
	pids, err := g.PIDs()
	return slices.Contains(pids, pid), err
}

// WaitEmpty waits until the group has no process.
func (g *Group) WaitEmpty(ctx context.Context) error {
	return poll(ctx, func() (bool, error) {
		pids, err := g.PIDs()
		return len(pids) == 0, err
	})
}

// Remove kills the group's processes and removes it, if it exists.
func (g *Group) Remove(ctx context.Context) error {
	err := poll(ctx, func() (bool, error) {
		if err := g.kill(); err != nil {
			return false, err
		}
		for _, dir := range g.Dirs() {
			if err := unix.Rmdir(dir); errors.Is(err, unix.EBUSY) {
				return false, nil
			} else if ifPresent(err) != nil {
				return false, err
			}
		}
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("remove the cgroup %s: %w", g.name, err)
	}
	return nil
}

func (g *Group) kill() error {
	pids, err := g.PIDs()
	for _, pid := range pids {
		// The handle is a pidfd, so the check after it rules out a reused PID.
		process, _ := os.FindProcess(pid) // never fails on Linux
		if member, _ := g.Holds(pid); member {
			_ = process.Kill() // it may have ended; one that lives on keeps the group busy
		}
		_ = process.Release()
	}
	return err
}

func poll(ctx context.Context, done func() (bool, error)) error {
	for delay := firstPoll; ; delay = min(2*delay, maxPoll) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
		}
	}
}

func write(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}

// ifPresent drops the error that a missing or just removed file gives.
func ifPresent(err error) error {
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}
