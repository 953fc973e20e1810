package server

import (
	"context"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"paddock/vm/guest/output"
	"paddock/vm/guest/process"
	"paddock/vm/guestpb"
)

// Connect flushes after every message, and a packet is dear in a VM. A stream of
// events instead flushes only when it is about to wait.
type heldFlushes struct{ http.ResponseWriter }

func (heldFlushes) Flush() {}

type flusherKey struct{}

func batchFlushes(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, *http.Request) {
	return heldFlushes{w}, r.WithContext(context.WithValue(r.Context(), flusherKey{}, w))
}

func flush(ctx context.Context) {
	if flusher, ok := ctx.Value(flusherKey{}).(http.Flusher); ok {
		flusher.Flush()
	}
}

// sendEvents streams a process from offset, where reader is, and closes reader.
func sendEvents(ctx context.Context, stream *connect.ServerStream[guestpb.Event], p *process.Process, reader *output.Reader, offset uint64) error {
	defer reader.Close()
	err := stream.Send(&guestpb.Event{Offset: offset, Kind: &guestpb.Event_Started{Started: &guestpb.Started{Pid: p.PID()}}})
	for err == nil {
		switch piece, state := reader.Next(); state {
		case output.More:
			err = stream.Send(outputEvent(piece))
		case output.Ended:
			return stream.Send(&guestpb.Event{Offset: piece.Offset, Kind: &guestpb.Event_Exit{Exit: p.Exit()}})
		case output.Waiting:
			flush(ctx)
			select {
			case <-reader.Ready():
			case <-ctx.Done():
				err = ctx.Err()
			case <-time.After(guestpb.KeepaliveInterval):
				err = stream.Send(&guestpb.Event{Offset: piece.Offset, Kind: &guestpb.Event_Keepalive{Keepalive: &guestpb.Keepalive{}}})
			}
		}
	}
	return err
}

func outputEvent(piece output.Piece) *guestpb.Event {
	event := &guestpb.Event{Offset: piece.Offset}
	switch {
	case piece.Gap > 0:
		event.Kind = &guestpb.Event_Gap{Gap: &guestpb.Gap{Bytes: piece.Gap}}
	case piece.Stream == output.Stderr:
		event.Kind = &guestpb.Event_Stderr{Stderr: piece.Data}
	default:
		event.Kind = &guestpb.Event_Stdout{Stdout: piece.Data}
	}
	return event
}
