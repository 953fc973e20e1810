package client

import (
	"cmp"
	"context"
	"io"
	"iter"
	"time"

	"paddock/api/wire"
)

const (
	// steadyAfter is the age at which a quiet stream's keep-alive shows that it has recovered.
	steadyAfter = 5 * time.Second
	// maxDrainWait is the wait for the end of a stream after its last event.
	maxDrainWait = 100 * time.Millisecond
)

// ProcessEvent is one event of a process. Only one field after ID is set.
type ProcessEvent struct {
	ID     string // as after, resumes behind this event
	Stdout []byte
	Stderr []byte
	Gap    int64      // bytes of output that were dropped while nobody read
	Exit   *wire.Exit // the last event
}

// ProcessEvents yields a process's output and then its exit, from behind the
// event whose ID is after, or from the start for "". It resumes a broken stream
// with nothing lost or repeated, unless that stays broken for [RetryWindow].
func (c *Client) ProcessEvents(ctx context.Context, sandbox, process, after string) iter.Seq2[ProcessEvent, error] {
	return func(yield func(ProcessEvent, error) bool) {
		f := follower{client: c, after: after, retry: c.newRetrier(), yield: yield}
		if err := f.follow(ctx, get("sandboxes", sandbox, "processes", process, "events")); err != nil {
			yield(ProcessEvent{}, err)
		}
	}
}

// follower reads one process's events over as many connections as it takes.
type follower struct {
	client *Client
	after  string
	retry  retrier
	yield  func(ProcessEvent, error) bool
}

func (f *follower) follow(ctx context.Context, r request) error {
	for {
		if f.after != "" {
			r.header.Set("Last-Event-ID", f.after)
		}
		stream, err := f.client.openEvents(ctx, r)
		if err != nil {
			return err
		}
		if err = f.read(stream); err == nil {
			return nil
		}
		if err := f.retry.pause(ctx, err, 0); err != nil {
			return err
		}
	}
}

// read returns nil after the exit, or once the caller has had enough.
func (f *follower) read(stream *reply) error {
	opened := time.Now()
	for raw, err := range f.client.readEvents(stream) {
		if err != nil {
			return err
		}
		event, known, err := decodeProcessEvent(raw)
		if err != nil {
			return err
		}
		if known || time.Since(opened) > steadyAfter {
			f.retry = f.client.newRetrier()
		}
		if !known {
			continue
		}
		f.after = cmp.Or(raw.id, f.after)
		event.ID = f.after
		more := f.yield(event, nil)
		if event.Exit != nil {
			// Only a reply that was read to its end leaves a connection to reuse.
			stream.patience = maxDrainWait
			_, _ = io.CopyN(io.Discard, stream, 1)
		}
		if !more || event.Exit != nil {
			break
		}
	}
	return nil
}

// decodeProcessEvent does not know keep-alives, nor the events of a newer server.
func decodeProcessEvent(raw sseEvent) (event ProcessEvent, known bool, err error) {
	var output wire.Output
	var gap wire.Gap
	switch raw.name {
	case wire.EventStdout:
		err = raw.decode(&output)
		event.Stdout = output.Data
	case wire.EventStderr:
		err = raw.decode(&output)
		event.Stderr = output.Data
	case wire.EventGap:
		err = raw.decode(&gap)
		event.Gap = gap.Bytes
	case wire.EventExit:
		event.Exit = new(wire.Exit)
		err = raw.decode(event.Exit)
	default:
		return event, false, nil
	}
	return event, true, err
}
