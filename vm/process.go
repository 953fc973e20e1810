package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"paddock/vm/network"
)

const (
	pidFile     = "vmm.pid"
	consoleFile = "console.log"

	// consoleBytes is how much of the end of a VMM's output is kept.
	consoleBytes = 32 << 10
	// consoleWait bounds the wait for that output once the VMM has ended.
	consoleWait = 5 * time.Second
)

// Command says how a driver starts its VMM.
type Command struct {
	// Argv's program must stay in the foreground, though it may exec another.
	Argv []string
	// Files become descriptors 3 and up.
	Files []*os.File
	// AsRoot is for a program, such as the jailer, that drops to Spec.UID itself.
	AsRoot bool
	// Group is a supplementary group for the VMM, or 0 for none.
	Group int
	// OwnPIDNamespace makes the VMM the only process that it can name.
	OwnPIDNamespace bool
}

// A Process is a VMM that outlives the program that started it. It is held by
// a pidfd, so a PID that is used again is never mistaken for it.
type Process struct {
	pid   int
	pidfd *os.File
	done  chan struct{}
	exit  error // set before done is closed
}

// StartProcess starts a VMM in a session of its own, in spec's cgroup and
// network namespace. Its standard output and error, which should carry the
// guest's console, go to a tail(1) beside it. That keeps them bounded whether or
// not we are alive, and writes their end to a file when the VMM ends.
func StartProcess(spec Spec, c Command) (*Process, error) {
	output, err := startConsole(spec)
	if err != nil {
		return nil, fmt.Errorf("keep the VMM's output: %w", err)
	}
	defer output.Close()

	argv := c.Argv
	if !c.AsRoot {
		argv = unprivileged(spec.UID, c.Group, argv...)
	}
	cmd := &exec.Cmd{Args: argv, Stdout: output, Stderr: output, ExtraFiles: c.Files}
	var namespaces uintptr
	if c.OwnPIDNamespace {
		namespaces = syscall.CLONE_NEWPID
	}
	p, err := spawn(spec, cmd, namespaces)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", c.Argv[0], err)
	}
	go p.watch(spec, cmd)
	return p, os.WriteFile(filepath.Join(spec.RunDir, pidFile), []byte(strconv.Itoa(p.pid)), 0o600)
}

// startConsole returns the pipe that the VMM writes to.
func startConsole(spec Spec) (*os.File, error) {
	log, err := os.OpenFile(filepath.Join(spec.RunDir, consoleFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	cmd := &exec.Cmd{Args: unprivileged(spec.UID, 0, "tail", "-c", strconv.Itoa(consoleBytes)), Stdin: r, Stdout: log}
	p, err := spawn(spec, cmd, 0)
	if err != nil {
		w.Close()
		return nil, err
	}
	go func() {
		p.awaitExit()
		_ = cmd.Wait() // only reaps
	}()
	return w, nil
}

func unprivileged(uid, group int, argv ...string) []string {
	groups := "--clear-groups"
	if group != 0 {
		groups = "--groups=" + strconv.Itoa(group)
	}
	id := strconv.Itoa(uid)
	return append([]string{"setpriv", "--reuid=" + id, "--regid=" + id, groups, "--no-new-privs", "--"}, argv...)
}

func spawn(spec Spec, cmd *exec.Cmd, namespaces uintptr) (*Process, error) {
	pidfd := -1
	cmd.Dir = "/"
	cmd.Args, cmd.Env = inMountNamespace(spec.mountNamespace, cmd.Args...), []string{vmmPath}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, PidFD: &pidfd, Cloneflags: namespaces}
	if err := network.At(spec.Netns).Do(func() error { return spec.Cgroup.Start(cmd) }); err != nil {
		return nil, err
	}
	return newProcess(cmd.Process.Pid, pidfd), nil
}

func newProcess(pid, pidfd int) *Process {
	// Non-blocking, it goes to the runtime's poller, and a wait takes no thread.
	_ = unix.SetNonblock(pidfd, true)
	return &Process{pid: pid, pidfd: os.NewFile(uintptr(pidfd), "pidfd"), done: make(chan struct{})}
}

// FindProcess returns the VMM that StartProcess started for spec, in this
// program or an earlier one. The error is ErrNotRunning if it is gone.
func FindProcess(spec Spec) (*Process, error) {
	text, err := os.ReadFile(filepath.Join(spec.RunDir, pidFile))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return nil, fmt.Errorf("%w: its VMM never started", ErrNotRunning)
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, exitError(spec, nil)
	} else if err != nil {
		return nil, fmt.Errorf("open process %d: %w", pid, err)
	}
	// Checked after the open, this proves that the descriptor is the VMM's.
	if member, err := spec.Cgroup.Holds(pid); err != nil || !member {
		unix.Close(pidfd)
		if err != nil {
			return nil, err
		}
		return nil, exitError(spec, nil)
	}
	p := newProcess(pid, pidfd)
	go p.watch(spec, nil)
	return p, nil
}

// KillProcess ends spec's VMM, if it has one, and waits until it is gone.
func KillProcess(ctx context.Context, spec Spec) error {
	p, err := FindProcess(spec)
	if errors.Is(err, ErrNotRunning) {
		return nil
	} else if err != nil {
		return err
	}
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		// Each of these fails only if the process has ended meanwhile.
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	}
	select {
	case <-p.done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for the killed VMM (process %d): %w", p.pid, ctx.Err())
	}
}

// PID is the VMM's process ID.
func (p *Process) PID() int { return p.pid }

// Done is closed once the VMM has ended and Wait will not block.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until the VMM has ended, and returns an *ExitError. It returns
// ctx's error if that ends first.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.done:
		return p.exit
	case <-ctx.Done():
		return ctx.Err()
	}
}

// watch records the VMM's end. Without cmd the VMM is not our child, and its
// exit status goes to another.
func (p *Process) watch(spec Spec, cmd *exec.Cmd) {
	p.awaitExit()
	var state *os.ProcessState
	if cmd != nil {
		_ = cmd.Wait() // the state says it all
		state = cmd.ProcessState
	}
	ctx, cancel := context.WithTimeout(context.Background(), consoleWait)
	defer cancel()
	_ = spec.Cgroup.WaitEmpty(ctx) // at worst there is no console to quote
	p.exit = exitError(spec, state)
	close(p.done)
}

func (p *Process) awaitExit() {
	defer p.pidfd.Close()
	raw, _ := p.pidfd.SyscallConn() // fails only on a nil file
	_ = raw.Read(func(fd uintptr) bool {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return n > 0
			}
		}
	})
	// The descriptor shares its flags with os/exec's, whose wait must block.
	_ = raw.Control(func(fd uintptr) { _ = unix.SetNonblock(int(fd), false) })
}
