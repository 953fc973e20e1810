package process

import (
	"context"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"paddock/vm/guestpb"
)

const (
	// inputWait is how long Input waits for a process to read what it was sent before.
	inputWait = 30 * time.Second
	// Input that processes have yet to read is bounded over all of them, but a
	// small one is always taken.
	maxPendingInputBytes = 8 << 20
	smallInputBytes      = 16 << 10

	endOfTransmission = 0x04
)

// inputBudget bounds the pending input of all processes.
type inputBudget struct{ *semaphore.Weighted }

// reserve takes room for data, and returns the function that gives it back.
func (b inputBudget) reserve(data []byte) (release func(), err error) {
	size := int64(len(data))
	if size <= smallInputBytes {
		return func() {}, nil
	}
	if !b.TryAcquire(size) {
		return nil, guestpb.Errorf(guestpb.Cause_CAUSE_STDIN_FULL,
			"the sandbox's processes have %d bytes of input that they have not read", maxPendingInputBytes)
	}
	return func() { b.Release(size) }, nil
}

// input feeds a process's standard input. One write is pending at a time, and it
// outlives its call, so a call that fails has sent nothing.
type input struct {
	file     *os.File // nil for /dev/null
	terminal bool
	turn     chan struct{}
	closed   atomic.Bool
}

func newInput(file *os.File, terminal bool) *input {
	in := &input{file: file, terminal: terminal, turn: make(chan struct{}, 1)}
	in.closed.Store(file == nil)
	return in
}

// send waits for the write before it, and then starts this one. It calls release
// once data is no longer needed.
func (in *input) send(ctx context.Context, data []byte, end bool, release func()) error {
	select {
	case in.turn <- struct{}{}:
	case <-ctx.Done():
		release()
		return ctx.Err()
	case <-time.After(inputWait):
		release()
		return guestpb.Errorf(guestpb.Cause_CAUSE_STDIN_FULL, "the process has not read its earlier input in %v", inputWait)
	}
	if in.closed.Load() {
		release()
		<-in.turn
		if len(data) > 0 {
			return guestpb.Errorf(guestpb.Cause_CAUSE_STDIN_CLOSED, "the process's standard input is closed")
		}
		return nil
	}
	if end && in.terminal {
		data, end = append(data, endOfTransmission), false
	}
	go func() {
		if _, err := in.file.Write(data); err != nil || end {
			in.close()
		}
		release()
		<-in.turn
	}()
	return nil
}

// close ends the input, and abandons a pending write.
func (in *input) close() {
	switch {
	case in.closed.Swap(true):
	case in.terminal:
		_ = in.file.SetWriteDeadline(longAgo) // the pump closes the file, and may have done so
	default:
		in.file.Close()
	}
}
