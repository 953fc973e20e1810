package process

import (
	"context"
	"log"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"paddock/vm/guest/output"
	"paddock/vm/guest/workload"
	"paddock/vm/guestpb"
)

const (
	maxSignal = 64
	// A failed command is put down to the disk if less than this is free on it.
	diskFullBytes = 2 << 20
)

// Process is a started command, running or finished.
type Process struct {
	table *Table
	info  *guestpb.Process // the fields that never change
	child *child
	tree  *workload.Tree
	log   *output.Log
	input *input

	serial     uint64         // the order of starting
	grace      *output.Reader // holds the output for a reader to come; may be nil
	graceTimer *time.Timer

	stopReason atomic.Int32  // the guestpb.ExitReason of the first kill
	done       chan struct{} // closed once exit is set
	exit       *guestpb.Exit
}

// PID returns the main process's number.
func (p *Process) PID() uint32 { return p.info.GetPid() }

// Exit returns how the process ended, or nil while it runs. It is set by the
// time a reader reaches the end of the output.
func (p *Process) Exit() *guestpb.Exit {
	select {
	case <-p.done:
		return p.exit
	default:
		return nil
	}
}

// Describe returns the process's present state.
func (p *Process) Describe() *guestpb.Process {
	info := proto.CloneOf(p.info)
	info.Exit = p.Exit()
	info.OutputOffset = p.log.End()
	return info
}

// Attach returns a reader of the output from an offset. The caller closes it.
func (p *Process) Attach(offset uint64) (*output.Reader, error) {
	reader, ok := p.log.NewReader(offset)
	if !ok {
		return nil, guestpb.Invalidf("offset %d is beyond the end of the output, at %d", offset, p.log.End())
	}
	p.endGrace()
	return reader, nil
}

func (p *Process) endGrace() {
	if p.grace != nil && p.graceTimer.Stop() {
		p.grace.Close()
	}
}

// Input queues data for standard input, and with end closes it afterwards.
func (p *Process) Input(ctx context.Context, data []byte, end bool) error {
	if len(data) > guestpb.MaxInputBytes {
		return guestpb.Invalidf("one input may have at most %d bytes", guestpb.MaxInputBytes)
	}
	if p.Exit() != nil && len(data) > 0 {
		return exitedError()
	}
	release, err := p.table.inputs.reserve(data)
	if err != nil {
		return err
	}
	return p.input.send(ctx, data, end, release)
}

// Signal signals the main process's group.
func (p *Process) Signal(signal int32) error {
	if signal < 1 || signal > maxSignal {
		return guestpb.Invalidf("a signal must be 1 to %d", maxSignal)
	}
	if !theReaper().signal(p.child, syscall.Signal(signal)) {
		return exitedError()
	}
	return nil
}

// Resize changes the size of the process's terminal.
func (p *Process) Resize(size *guestpb.PtySize) error {
	if err := validateSize(size); err != nil {
		return err
	}
	if !p.info.GetPty() {
		return guestpb.Errorf(guestpb.Cause_CAUSE_NO_PTY, "the process has no terminal")
	}
	if p.Exit() != nil || resize(p.input.file, size) != nil { // the terminal closes only at exit
		return exitedError()
	}
	return nil
}

// Kill ends the whole tree, and returns when it is gone and the exit is known.
func (p *Process) Kill(ctx context.Context) error {
	if err := p.stop(ctx, guestpb.ExitReason_EXIT_REASON_KILLED); err != nil {
		return err
	}
	select {
	case <-p.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Process) stop(ctx context.Context, reason guestpb.ExitReason) error {
	p.stopReason.CompareAndSwap(0, int32(reason))
	err := p.tree.Kill(ctx)
	theReaper().signal(p.child, syscall.SIGKILL) // in case root moved it out of its cgroup
	return err
}

func exitedError() error {
	return guestpb.Errorf(guestpb.Cause_CAUSE_PROCESS_EXITED, "the process has exited")
}

// supervise sees the process to its end.
func (p *Process) supervise(pumps []*pump, timeout time.Duration) {
	status := p.wait(timeout)
	p.input.close()
	fate := p.tree.Finish()
	p.log.Unblock()
	for _, pump := range pumps {
		pump.drain()
	}
	exit := &guestpb.Exit{ExitCode: int32(status.ExitStatus())}
	if status.Signaled() {
		exit.Signal = int32(status.Signal())
		exit.ExitCode = 128 + exit.Signal
	}
	exit.Reason = p.reason(exit, fate)
	p.table.finish(p, exit)
	p.log.Close()
}

func (p *Process) wait(timeout time.Duration) syscall.WaitStatus {
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() {
			if err := p.stop(context.Background(), guestpb.ExitReason_EXIT_REASON_TIMEOUT); err != nil {
				log.Printf("killing process %d at its timeout: %v", p.PID(), err)
			}
		}).Stop()
	}
	return <-p.child.exited
}

func (p *Process) reason(exit *guestpb.Exit, fate workload.Fate) guestpb.ExitReason {
	stopped := guestpb.ExitReason(p.stopReason.Load())
	failed := exit.GetExitCode() != 0
	switch {
	case fate.ProcessLimit:
		return guestpb.ExitReason_EXIT_REASON_PROCESS_LIMIT
	case stopped != 0 && exit.GetSignal() == int32(syscall.SIGKILL):
		return stopped
	case fate.OutOfMemory:
		return guestpb.ExitReason_EXIT_REASON_OUT_OF_MEMORY
	case exit.GetSignal() != 0:
		return guestpb.ExitReason_EXIT_REASON_SIGNALED
	case failed && diskFull():
		return guestpb.ExitReason_EXIT_REASON_DISK_FULL
	case failed && p.table.workload.Crowded():
		return guestpb.ExitReason_EXIT_REASON_PROCESS_LIMIT
	default:
		return guestpb.ExitReason_EXIT_REASON_EXITED
	}
}

// diskFull reports whether the root disk has run out of blocks or of inodes.
func diskFull() bool {
	var disk unix.Statfs_t
	if unix.Statfs("/", &disk) != nil {
		return false
	}
	return disk.Bavail*uint64(disk.Bsize) < diskFullBytes || disk.Files > 0 && disk.Ffree == 0
}
