package worker

import (
	"errors"
	"strings"
	"syscall"

	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/vm"
	"paddock/vm/snapshot"
)

// maxQuoteBytes bounds the words of a VMM or a bucket that a tenant is shown.
const maxQuoteBytes = 1000

// explain puts an error in terms that a tenant can act on.
func explain(err error) *fault.Error {
	if f, ok := errors.AsType[*fault.Error](err); ok {
		return f
	}
	quote := err.Error()
	quote = strings.ToValidUTF8(strings.ReplaceAll(quote[:min(len(quote), maxQuoteBytes)], "\x00", ""), "")
	switch {
	case errors.Is(err, snapshot.ErrBucketFull):
		return fault.New(fault.NoSpace, "storage_full", "%s", quote).Retry()
	case errors.Is(err, snapshot.ErrUnavailable):
		return fault.New(fault.Unavailable, "storage_unavailable", "%s", quote)
	case errors.Is(err, snapshot.ErrMissing):
		return fault.New(fault.Internal, "snapshot_missing", "%s", quote)
	case errors.Is(err, snapshot.ErrCorrupt), errors.Is(err, vm.ErrCorrupt):
		return fault.New(fault.Internal, "snapshot_corrupt", "%s", quote)
	case errors.Is(err, vm.ErrIncompatible):
		return fault.New(fault.Conflict, "snapshot_incompatible", "%s; set from_disk to boot from its disk alone", quote)
	case errors.Is(err, syscall.ENOSPC):
		return errDiskFull()
	default:
		return fault.New(fault.Internal, "worker_error", "%s", quote).Retry()
	}
}

func errDiskFull() *fault.Error {
	return fault.New(fault.NoSpace, "host_disk_full", "the worker's disk is full").Retry()
}

func errLost() *fault.Error {
	return gone("lost", "the sandbox's VM did not survive a stop of its worker or host")
}

// errEnded says why a VM ended by itself, given what its Wait returned.
func errEnded(cause error, diskFull bool) *fault.Error {
	switch {
	case errors.Is(cause, vm.ErrGuestPanic):
		return gone("panicked", "the sandbox's kernel panicked")
	case errors.Is(cause, vm.ErrOutOfMemory):
		return gone("out_of_memory", "the sandbox's VM passed its memory limit")
	case diskFull:
		return gone("host_disk_full", "the sandbox's VM ended while its worker's disk was full")
	default:
		return gone("exited", "the sandbox's VM was shut down or killed")
	}
}

func gone(why, message string) *fault.Error {
	return fault.New(fault.Conflict, workerpb.GonePrefix+why, "%s", message)
}
