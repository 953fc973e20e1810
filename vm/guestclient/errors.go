package guestclient

import (
	"context"
	"errors"
	"io"
	"strings"
	"unicode"

	"connectrpc.com/connect"

	"paddock/vm/guestpb"
)

const maxErrorMessageBytes = 1024

// errorFilter tames the errors of every RPC.
type errorFilter struct{}

func (errorFilter) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		resp, err := next(ctx, req)
		return resp, tame(err)
	}
}

func (errorFilter) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return func(ctx context.Context, spec connect.Spec) connect.StreamingClientConn {
		ctx, cancel := context.WithCancel(ctx)
		return filteredStream{next(ctx, spec), cancel}
	}
}

func (errorFilter) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return next
}

type filteredStream struct {
	connect.StreamingClientConn
	cancel context.CancelFunc
}

func (s filteredStream) Receive(message any) error {
	return tame(s.StreamingClientConn.Receive(message))
}

func (s filteredStream) CloseResponse() error {
	defer s.cancel()
	return s.StreamingClientConn.CloseResponse()
}

// tame rebuilds an error that holds a guest's words. Others keep their chain.
func tame(err error) error {
	failure, ok := errors.AsType[*connect.Error](err)
	if !ok || errors.Is(err, io.EOF) {
		return err
	}
	if !connect.IsWireError(err) && failure.Message() == printable(failure.Message()) {
		return err
	}
	return guestError(failure.Code(), guestpb.CauseOf(err), failure.Message())
}

func guestError(code connect.Code, cause guestpb.Cause, message string) *connect.Error {
	if code < connect.CodeCanceled || code > connect.CodeUnauthenticated {
		code = connect.CodeUnknown
	}
	if _, known := guestpb.Cause_name[int32(cause)]; !known {
		cause = guestpb.Cause_CAUSE_UNSPECIFIED
	}
	return guestpb.NewError(code, cause, printable(message))
}

// printable shortens a message and blanks its control characters.
func printable(message string) string {
	if len(message) > maxErrorMessageBytes {
		message = message[:maxErrorMessageBytes] + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, message)
}

// transferError describes a raw file call that broke off.
func transferError(ctx context.Context, err error) error {
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return connect.NewError(connect.CodeCanceled, ctx.Err())
	case ctx.Err() != nil:
		return connect.NewError(connect.CodeDeadlineExceeded, ctx.Err())
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	}
	return tame(connect.NewError(connect.CodeUnavailable, err))
}
