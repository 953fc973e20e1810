package files

import (
	"errors"
	"fmt"
	"syscall"

	"connectrpc.com/connect"

	"paddock/vm/guestpb"
)

var errNotRegular = errors.New("not a regular file")

// explain turns a file system's refusal into the agent's error. Others pass through.
func explain(err error, verb, path string) error {
	if _, explained := errors.AsType[*connect.Error](err); explained || err == nil {
		return err
	}
	fail := func(cause guestpb.Cause, why string) error {
		return guestpb.Errorf(cause, "cannot %s %s: %s", verb, quote(path), why)
	}
	if errors.Is(err, errNotRegular) {
		return fail(guestpb.Cause_CAUSE_NOT_A_FILE, "it is a FIFO, socket or device, not a regular file")
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return err
	}
	switch errno {
	case syscall.ENOENT:
		return fail(guestpb.Cause_CAUSE_NO_SUCH_FILE, errno.Error())
	case syscall.EACCES, syscall.EPERM, syscall.EROFS:
		return fail(guestpb.Cause_CAUSE_PERMISSION_DENIED, errno.Error())
	case syscall.EEXIST:
		return fail(guestpb.Cause_CAUSE_FILE_EXISTS, "it already exists")
	case syscall.EISDIR:
		return fail(guestpb.Cause_CAUSE_NOT_A_FILE, errno.Error())
	case syscall.ENOTDIR:
		return fail(guestpb.Cause_CAUSE_NOT_A_DIRECTORY, errno.Error())
	case syscall.ENOTEMPTY:
		return fail(guestpb.Cause_CAUSE_DIRECTORY_NOT_EMPTY, errno.Error())
	case syscall.ENOSPC, syscall.EDQUOT:
		return fail(guestpb.Cause_CAUSE_DISK_FULL, "the sandbox's disk is full")
	case syscall.ENOMEM:
		return fail(guestpb.Cause_CAUSE_OUT_OF_MEMORY, errno.Error())
	case syscall.ENAMETOOLONG, syscall.ELOOP, syscall.EINVAL:
		return fail(guestpb.Cause_CAUSE_INVALID_REQUEST, errno.Error())
	case syscall.EXDEV:
		return fail(guestpb.Cause_CAUSE_FILE_SYSTEM, "they are on different file systems")
	default:
		return fail(guestpb.Cause_CAUSE_FILE_SYSTEM, errno.Error())
	}
}

// quote shortens a path enough that the reason after it is never cut off.
func quote(path string) string { return fmt.Sprintf("%.200q", path) }

// requireRegular refuses anything that could block or never end.
func requireRegular(mode uint32) error {
	switch mode & syscall.S_IFMT {
	case syscall.S_IFREG:
		return nil
	case syscall.S_IFDIR:
		return syscall.EISDIR
	default:
		return errNotRegular
	}
}
