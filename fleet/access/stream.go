package access

import (
	"cmp"
	"context"
	"errors"
	"io"

	"connectrpc.com/connect"

	"paddock/fleet"
	"paddock/tenants/fault"
	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// Stream is a stream of an agent's messages. It is silent while its sandbox is
// paused, and ends with the context that opened it. Close it.
type Stream[T any] struct {
	First *T // the message that says that the stream has started

	service  *Service
	target   Target
	ctx      context.Context
	end      context.CancelCauseFunc
	guest    fleet.Guest
	messages *connect.ServerStreamForClient[T]
	last     *T
	// resume, if the stream can be, opens it again behind a message.
	resume func(context.Context, guestpb.GuestClient, *T) (*connect.ServerStreamForClient[T], error)
}

// stream opens a stream and takes its first message, which only says that it
// has started, so that a refusal comes before anything is sent on.
func stream[Request, T any](ctx context.Context, s *Service, v visit, request *Request,
	method func(guestpb.GuestClient, context.Context, *Request) (*connect.ServerStreamForClient[T], error),
) (*Stream[T], error) {
	opened := &Stream[T]{service: s, target: v.Target}
	opened.ctx, opened.end = context.WithCancelCause(ctx)
	v.reached = &opened.guest
	_, err := enter(opened.ctx, s, v, func(ctx context.Context, agent *guestclient.Client, _ string) (*Stream[T], error) {
		return nil, opened.begin(method(agent, ctx, request))
	})
	if err != nil {
		opened.end(nil)
		return nil, err
	}
	opened.First = opened.messages.Msg()
	return opened, nil
}

func (s *Stream[T]) begin(messages *connect.ServerStreamForClient[T], err error) error {
	if err != nil {
		return err
	}
	if !messages.Receive() {
		defer messages.Close()
		return cmp.Or(messages.Err(), io.ErrUnexpectedEOF)
	}
	s.messages = messages
	return nil
}

// followProcess makes a stream of a process's events, which began at offset, go on when its sandbox has moved.
func followProcess(s *Stream[guestpb.Event], process string, offset uint64) *Stream[guestpb.Event] {
	if s != nil {
		s.resume = func(ctx context.Context, agent guestpb.GuestClient, last *guestpb.Event) (*connect.ServerStreamForClient[guestpb.Event], error) {
			if last.GetExit() != nil {
				return nil, io.EOF
			}
			return agent.Attach(ctx, &guestpb.AttachRequest{Id: process, Offset: max(offset, last.GetOffset())})
		}
	}
	return s
}

// Next returns the next message. The error is io.EOF at the stream's proper end.
func (s *Stream[T]) Next() (*T, error) {
	for !s.messages.Receive() {
		if err := s.goOn(s.messages.Err()); err == io.EOF { //nolint:errorlint // a cut connection's error may wrap it
			return nil, err
		} else if cause, ended := errors.AsType[*fault.Error](context.Cause(s.ctx)); ended {
			return nil, cause
		} else if err != nil {
			return nil, s.service.explain(s.ctx, s.target, err)
		}
	}
	s.last = s.messages.Msg()
	return s.last, nil
}

// goOn returns nil if the stream has been resumed in the VM to which its sandbox has moved.
func (s *Stream[T]) goOn(failure error) error {
	if failure == nil {
		return io.EOF
	}
	for s.resume != nil && broken(failure) && s.guest.Moved(s.ctx) {
		s.messages.Close()
		if s.guest, failure = s.service.fleet.Reach(s.ctx, s.target.Caller, s.target.Sandbox, ""); failure == nil {
			failure = s.begin(s.resume(s.ctx, s.guest.Agent, s.last))
		}
	}
	return failure
}

// EndOnDrain is for a stream whose client will open it again: it then ends as soon as the server begins to stop.
func (s *Stream[T]) EndOnDrain() {
	forget := context.AfterFunc(s.service.draining, func() { s.end(fault.Stopping()) })
	context.AfterFunc(s.ctx, func() { forget() })
}

// Close ends the stream.
func (s *Stream[T]) Close() error {
	defer s.end(nil)
	return s.messages.Close()
}
