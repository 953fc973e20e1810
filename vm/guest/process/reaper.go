package process

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// reaper is the program's only caller of wait. It collects orphans along with
// its own children, so the two cannot race.
type reaper struct {
	mu       sync.Mutex // held while forking, so that no child is reaped before it is known
	children map[int]*child
}

type child struct {
	pid    int
	exited chan syscall.WaitStatus
}

var theReaper = sync.OnceValue(func() *reaper {
	r := &reaper{children: map[int]*child{}}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	go func() {
		for range deaths {
			for r.reapOne() {
			}
		}
	}()
	return r
})

func (r *reaper) reapOne() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if err != nil || pid == 0 {
		return err == syscall.EINTR
	}
	if c := r.children[pid]; c != nil {
		delete(r.children, pid)
		c.exited <- status
	}
	return true
}

func (r *reaper) start(program string, argv []string, attr *syscall.ProcAttr) (*child, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(program, argv, attr)
	if err != nil {
		return nil, err
	}
	c := &child{pid: pid, exited: make(chan syscall.WaitStatus, 1)}
	r.children[pid] = c
	return c, nil
}

// signal signals a child's process group. It returns false once the child has
// been reaped, since its number may then be another's.
func (r *reaper) signal(c *child, sig syscall.Signal) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.children[c.pid] == c && syscall.Kill(-c.pid, sig) == nil
}
