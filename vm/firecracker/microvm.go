package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"time"

	"paddock/vm"
	"paddock/vm/firecracker/fcapi"
)

const (
	// startTimeout bounds the time from starting the jailer to Firecracker's first answer.
	startTimeout = time.Minute
	firstPoll    = 500 * time.Microsecond
	maxPoll      = 10 * time.Millisecond

	// exitGrace is how long after a broken call the VMM's end is still taken as its cause.
	exitGrace = 10 * time.Second
)

// noSpaceWords is how Firecracker, being written in Rust, spells ENOSPC.
const noSpaceWords = "(os error 28)"

// microVM implements vm.VM.
type microVM struct {
	spec    vm.Spec
	jail    jail
	process *vm.Process
	api     *fcapi.Client
	diffs   bool // dirty pages are tracked, and may be used
}

func newMicroVM(spec vm.Spec, process *vm.Process) *microVM {
	j := jail{spec}
	return &microVM{spec: spec, jail: j, process: process, api: fcapi.New(j.path(socketFile))}
}

func (v *microVM) awaitAPI(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for delay := firstPoll; ; delay = min(delay+delay/2, maxPoll) {
		_, err := v.api.Describe(ctx)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED) {
			return v.explain(ctx, err)
		}
		select {
		case <-time.After(delay):
		case <-v.process.Done():
			return v.exit()
		case <-ctx.Done():
			return fmt.Errorf("wait for firecracker to open its socket: %w", ctx.Err())
		}
	}
}

// explain turns the error of an API call into the one that a caller needs. A
// call that broke because the VMM ended gives the VMM's last words.
func (v *microVM) explain(ctx context.Context, err error) error {
	if refusal, ok := errors.AsType[*fcapi.Error](err); ok {
		if strings.Contains(refusal.Message, noSpaceWords) {
			return fmt.Errorf("%w: %w", syscall.ENOSPC, err)
		}
		return err
	}
	if err == nil || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	select {
	case <-v.process.Done():
		return v.exit()
	case <-ctx.Done():
	case <-time.After(exitGrace):
	}
	return err
}

// exit says how the VMM ended, once it has.
func (v *microVM) exit() error {
	select {
	case <-v.process.Done():
		return v.process.Wait(context.Background())
	default:
		return nil
	}
}

func (v *microVM) State(ctx context.Context) (vm.State, error) {
	instance, err := v.api.Describe(ctx)
	if err != nil {
		return "", v.explain(ctx, err)
	}
	switch instance.State {
	case fcapi.Running:
		return vm.Running, nil
	case fcapi.Paused:
		return vm.Paused, nil
	}
	return "", fmt.Errorf("firecracker reports the state %.40q", instance.State)
}

func (v *microVM) Pause(ctx context.Context) error { return v.explain(ctx, v.api.Pause(ctx)) }

func (v *microVM) Resume(ctx context.Context) error { return v.explain(ctx, v.api.Resume(ctx)) }

func (v *microVM) Wait(ctx context.Context) error { return v.process.Wait(ctx) }

// Close has nothing to let go of: the API takes several connections, and an idle one closes itself.
func (v *microVM) Close() error { return nil }
