package access

import (
	"cmp"
	"context"
	"io"

	"connectrpc.com/connect"

	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// Stream is a stream of an agent's messages. It is silent while its sandbox is
// paused, and ends with the context that opened it. Close it.
type Stream[T any] struct {
	First *T // the message that says that the stream has started

	messages *connect.ServerStreamForClient[T]
	explain  func(error) error
}

// stream opens a stream and takes its first message, which only says that it
// has started, so that a refusal comes before anything is sent on.
func stream[Request, T any](ctx context.Context, s *Service, v visit, request *Request,
	method func(guestpb.GuestClient, context.Context, *Request) (*connect.ServerStreamForClient[T], error),
) (*Stream[T], error) {
	return enter(ctx, s, v, func(ctx context.Context, agent *guestclient.Client, _ string) (*Stream[T], error) {
		messages, err := method(agent, ctx, request)
		if err != nil {
			return nil, err
		}
		if !messages.Receive() {
			defer messages.Close()
			return nil, cmp.Or(messages.Err(), io.ErrUnexpectedEOF)
		}
		return &Stream[T]{messages.Msg(), messages, func(err error) error { return s.explain(ctx, v.Target, err) }}, nil
	})
}

// Next returns the next message. The error is io.EOF at the stream's proper end.
func (s *Stream[T]) Next() (*T, error) {
	if s.messages.Receive() {
		return s.messages.Msg(), nil
	}
	return nil, cmp.Or(s.explain(s.messages.Err()), io.EOF)
}

// Close ends the stream.
func (s *Stream[T]) Close() error { return s.messages.Close() }
