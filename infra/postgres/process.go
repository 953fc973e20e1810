package postgres

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

// How a child names the folders given to spawn. Descriptor 3 is the server lock.
const (
	dataPath   = "/proc/self/fd/4"
	socketPath = "/proc/self/fd/5"
)

// stragglerWait is how long a dead server's own children get to notice and exit.
const stragglerWait = 10 * time.Second

// process is a child. cmd.ProcessState is set once exited is closed.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// spawn starts one of PostgreSQL's programs as the server's user, with its
// data folder and then, if it needs one, its socket folder.
func (h *home) spawn(program string, args []string, folders ...string) (*process, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=/usr/bin:/bin", "LC_ALL=C", "TZ=UTC"}
	cmd.Stdout, cmd.Stderr = h.log, h.log
	cmd.WaitDelay = stragglerWait
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Credential: &h.user,
		Setpgid:    true,           // Ctrl-C is for the parent, which still needs its database
		Pdeathsig:  syscall.SIGINT, // a clean shutdown
	}
	cmd.ExtraFiles = []*os.File{h.serverLock}
	for _, folder := range folders {
		file, err := os.Open(folder)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}

	p := &process{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the thread that forked ends, so keep this one.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ProcessState holds the outcome
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", program, err)
	}
	return p, nil
}

// end sends each signal in turn, until the process has exited.
func (p *process) end(signals ...syscall.Signal) {
	for _, signal := range signals {
		_ = p.cmd.Process.Signal(signal) // fails only if it has exited
		select {
		case <-p.exited:
			return
		case <-time.After(stopTimeout):
		}
	}
	<-p.exited
}
