// Package workerpb is the protocol between servers and workers: the generated
// Connect services, and the conventions that sit beside them.
package workerpb

import (
	"errors"
	"time"

	"connectrpc.com/connect"

	"paddock/tenants/fault"
	"paddock/vm"
)

const (
	// MaxMessageBytes bounds every request and reply.
	MaxMessageBytes = 16 << 20
	// HeartbeatInterval is how often a worker reports.
	HeartbeatInterval = time.Second
	// Lease is how long after a heartbeat a node gets new sandboxes, and lets
	// traffic out. The worker counts from the sending, so its lease ends first.
	Lease = 15 * time.Second

	// ServerHost stands for any of the worker's servers in a signed URL.
	ServerHost = "paddock-server"
	// ReadyPath is where a server answers 503 if a worker should use another.
	ReadyPath = "/ready"
	// LeavingHeader is on every answer of a server that is about to stop.
	LeavingHeader = "Paddock-Leaving"

	// JoinTokenSeparator ends the fingerprint of the root that a join token begins with.
	JoinTokenSeparator = "@"

	// TunnelPath is where a worker turns an HTTP/1.1 connection into a TCP
	// connection to ?sandbox=ID&port=N. It answers 101, or 409 and a Fault.
	TunnelPath = "/tunnel"
	// TunnelProtocol is the value of that request's Upgrade header.
	TunnelProtocol = "paddock-tunnel"

	// GonePrefix begins the code of every fault that says a sandbox's VM no
	// longer exists. The rest of the code says why.
	GonePrefix = "vm_"
	// CodeVMLost is the one for a VM that went with its host, through no doing of its guest's.
	CodeVMLost = GonePrefix + "lost"
	// CodeSuperseded is the code of the fault for a call whose sequence number is old.
	CodeSuperseded = "superseded"
)

// BaseSize is the size of the base template.
var BaseSize = vm.Size{VCPUs: 1, MemoryMiB: 512, DiskMiB: 4096}

// NewSize returns the wire form of a size.
func NewSize(size vm.Size) *Size {
	return &Size{Vcpus: int32(size.VCPUs), MemoryMib: int32(size.MemoryMiB), DiskMib: int32(size.DiskMiB)}
}

// VM is the inverse of NewSize.
func (s *Size) VM() vm.Size {
	return vm.Size{VCPUs: int(s.GetVcpus()), MemoryMiB: int(s.GetMemoryMib()), DiskMiB: int(s.GetDiskMib())}
}

// NewFault returns the wire form of a failure, without its cause.
func NewFault(f *fault.Error) *Fault {
	return &Fault{Kind: string(f.Kind), Code: f.Code, Message: f.Message, Retryable: f.Retryable}
}

// Err is the inverse of NewFault.
func (f *Fault) Err() *fault.Error {
	return &fault.Error{Kind: fault.Kind(f.GetKind()), Code: f.GetCode(), Message: f.GetMessage(), Retryable: f.GetRetryable()}
}

// Refuse makes f the definite answer to a call.
func Refuse(f *fault.Error) error {
	err := connect.NewError(connect.CodeFailedPrecondition, f)
	if detail, detailErr := connect.NewErrorDetail(NewFault(f)); detailErr == nil {
		err.AddDetail(detail)
	}
	return err
}

// Refusal returns the answer that Refuse made, or nil if err is anything else,
// in which case the call may or may not have had its effect.
func Refusal(err error) *fault.Error {
	connectErr, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return nil
	}
	for _, detail := range connectErr.Details() {
		message, _ := detail.Value() // a detail of another type is not ours
		if f, ok := message.(*Fault); ok {
			return f.Err().Because(err)
		}
	}
	return nil
}
