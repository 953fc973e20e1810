package guestpb

import (
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"
)

// Errorf returns the agent's error for a cause, with that cause's code.
func Errorf(cause Cause, format string, args ...any) *connect.Error {
	return NewError(cause.code(), cause, fmt.Sprintf(format, args...))
}

// Invalidf returns the error for a request that is wrong in itself.
func Invalidf(format string, args ...any) *connect.Error {
	return Errorf(Cause_CAUSE_INVALID_REQUEST, format, args...)
}

// NewError returns an error that carries its cause as an ErrorDetail.
func NewError(code connect.Code, cause Cause, message string) *connect.Error {
	err := connect.NewError(code, errors.New(Text(message)))
	if detail, detailErr := connect.NewErrorDetail(&ErrorDetail{Cause: cause}); detailErr == nil {
		err.AddDetail(detail)
	}
	return err
}

// CauseOf returns the cause that the agent gave for err. It is unspecified for
// any other error, such as a broken connection.
func CauseOf(err error) Cause {
	failure, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return Cause_CAUSE_UNSPECIFIED
	}
	for _, detail := range failure.Details() {
		value, _ := detail.Value() // nil for a type that is not known here
		if known, ok := value.(*ErrorDetail); ok {
			return known.GetCause()
		}
	}
	return Cause_CAUSE_UNSPECIFIED
}

// Text makes s fit for a protobuf string, which must be UTF-8.
func Text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

func (c Cause) code() connect.Code {
	switch c {
	case Cause_CAUSE_INVALID_REQUEST, Cause_CAUSE_UNKNOWN_USER, Cause_CAUSE_BAD_CWD,
		Cause_CAUSE_NO_SUCH_PROGRAM, Cause_CAUSE_NOT_A_FILE, Cause_CAUSE_NOT_A_DIRECTORY:
		return connect.CodeInvalidArgument
	case Cause_CAUSE_DISK_FULL, Cause_CAUSE_TOO_MANY_PROCESSES, Cause_CAUSE_OUT_OF_MEMORY,
		Cause_CAUSE_STDIN_FULL, Cause_CAUSE_TOO_MANY_WATCHES:
		return connect.CodeResourceExhausted
	case Cause_CAUSE_NO_SUCH_PROCESS, Cause_CAUSE_NO_SUCH_FILE, Cause_CAUSE_NO_SUCH_WATCHER:
		return connect.CodeNotFound
	case Cause_CAUSE_PROCESS_EXITED, Cause_CAUSE_STDIN_CLOSED, Cause_CAUSE_NO_PTY,
		Cause_CAUSE_DIRECTORY_NOT_EMPTY, Cause_CAUSE_FILE_SYSTEM:
		return connect.CodeFailedPrecondition
	case Cause_CAUSE_PERMISSION_DENIED:
		return connect.CodePermissionDenied
	case Cause_CAUSE_FILE_EXISTS:
		return connect.CodeAlreadyExists
	default:
		return connect.CodeInternal
	}
}
