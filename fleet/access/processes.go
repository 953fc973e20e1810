package access

import (
	"context"
	"slices"
	"time"

	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// readerGrace is how long a new process counts as having a reader, so that a
// caller who attaches straight away loses nothing.
const readerGrace = 3 * time.Second

// MaxInputBytes is the most that one Input takes.
const MaxInputBytes = 512 << 10

// Started names a new process.
type Started struct {
	ID  id.Process `json:"id"`
	PID int        `json:"pid"`
}

// Start starts a process that outlives the call. It sets the request's ID.
func (s *Service) Start(ctx context.Context, target Target, request *guestpb.StartRequest) (Started, error) {
	return enter(ctx, s, starting(target, request), func(ctx context.Context, agent *guestclient.Client, ref string) (Started, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		request.Id, request.ReaderGraceMs = ref, uint64(readerGrace.Milliseconds())
		reply, err := agent.Start(ctx, request)
		return Started{ID: id.Process(ref), PID: int(reply.GetPid())}, err
	})
}

// Run is Start and then Events in one call to the agent. The process outlives the stream.
func (s *Service) Run(ctx context.Context, target Target, request *guestpb.StartRequest) (*Stream[guestpb.Event], error) {
	request.Id = string(id.New[id.Process]())
	events, err := stream(ctx, s, starting(Target{Caller: target.Caller, Sandbox: target.Sandbox}, request), request, guestpb.GuestClient.Run)
	return followProcess(events, request.GetId(), 0), err
}

func starting(target Target, request *guestpb.StartRequest) visit {
	v := visit{Target: target, action: "process.start", audited: true, repeatable: true, invalid: checkCommand(request)}
	if request.GetPty() != nil {
		v.action = "terminal.start"
	}
	return v
}

// Running is Processes without those that have ended.
func (s *Service) Running(ctx context.Context, target Target) ([]*guestpb.Process, error) {
	reply, err := call(ctx, s, visit{Target: target, action: "process.list"}, &guestpb.ListProcessesRequest{Running: true}, guestpb.GuestClient.ListProcesses)
	return slices.DeleteFunc(reply.GetProcesses(), func(p *guestpb.Process) bool { return !id.Process(p.GetId()).Valid() || p.GetExit() != nil }), err
}

// Processes lists the running and recently ended processes that the API started, oldest first.
func (s *Service) Processes(ctx context.Context, target Target) ([]*guestpb.Process, error) {
	reply, err := call(ctx, s, visit{Target: target, action: "process.list"}, &guestpb.ListProcessesRequest{}, guestpb.GuestClient.ListProcesses)
	return slices.DeleteFunc(reply.GetProcesses(), func(p *guestpb.Process) bool { return !id.Process(p.GetId()).Valid() }), err
}

// about describes a call about one process.
func about(target Target, process id.Process, action string) visit {
	v := visit{Target: target, action: action}
	if !process.Valid() {
		v.invalid = fault.New(fault.NotFound, "no_such_process", "no such process")
	}
	return v
}

// Process describes a process.
func (s *Service) Process(ctx context.Context, target Target, process id.Process) (*guestpb.Process, error) {
	return call(ctx, s, about(target, process, "process.read"), &guestpb.GetProcessRequest{Id: string(process)}, guestpb.GuestClient.GetProcess)
}

// Kill ends a process and all its descendants, and returns when they are gone.
func (s *Service) Kill(ctx context.Context, target Target, process id.Process) error {
	v := about(target, process, "process.kill")
	v.audited = true
	_, err := call(ctx, s, v, &guestpb.KillRequest{Id: string(process)}, guestpb.GuestClient.Kill)
	return err
}

// Signal signals a process and its process group.
func (s *Service) Signal(ctx context.Context, target Target, process id.Process, signal int) error {
	v := about(target, process, "process.signal")
	v.audited = true
	_, err := call(ctx, s, v, &guestpb.SignalRequest{Id: string(process), Signal: int32(signal)}, guestpb.GuestClient.Signal)
	return err
}

// Input queues all of data for a process, or none of it.
func (s *Service) Input(ctx context.Context, target Target, process id.Process, data []byte, end bool) error {
	v := about(target, process, "process.input")
	if len(data) > MaxInputBytes {
		v.invalid = fault.New(fault.TooLarge, "too_large", "data can be at most %d bytes", MaxInputBytes)
	}
	_, err := call(ctx, s, v, &guestpb.InputRequest{Id: string(process), Data: data, Close: end}, guestpb.GuestClient.Input)
	return err
}

// Resize changes the size of a process's terminal.
func (s *Service) Resize(ctx context.Context, target Target, process id.Process, size *guestpb.PtySize) error {
	_, err := call(ctx, s, about(target, process, "process.resize"), &guestpb.ResizeRequest{Id: string(process), Size: size}, guestpb.GuestClient.Resize)
	return err
}

// Events streams a process's output from an offset, and then its exit.
func (s *Service) Events(ctx context.Context, target Target, process id.Process, offset uint64) (*Stream[guestpb.Event], error) {
	events, err := stream(ctx, s, about(target, process, "process.read"), &guestpb.AttachRequest{Id: string(process), Offset: offset}, guestpb.GuestClient.Attach)
	return followProcess(events, string(process), offset), err
}
