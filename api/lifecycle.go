package api

import (
	"cmp"
	"context"

	"paddock/api/wire"
	"paddock/fleet"
	"paddock/tenants/id"
)

// OnSandbox is the parameters of an operation on a sandbox.
type OnSandbox struct {
	InSandbox
	Waiting
}

func (s *server) lifecycleRoutes() {
	route(s, "DELETE /v1/sandboxes/{id}", "deleteSandbox", "Delete a sandbox, in any state", s.deleteSandbox, begins)
	route(s, "POST /v1/sandboxes/{id}/pause", "pauseSandbox", "Freeze a sandbox in memory", s.pauseSandbox, begins)
	route(s, "POST /v1/sandboxes/{id}/suspend", "suspendSandbox", "Store a sandbox and free its VM", s.suspendSandbox, begins)
	route(s, "POST /v1/sandboxes/{id}/wake", "wakeSandbox", "Undo a pause or a suspend", s.wakeSandbox, begins)
	route(s, "POST /v1/sandboxes/{id}/fork", "forkSandbox", "Copy a sandbox, with its memory", s.forkSandbox, begins)
	route(s, "DELETE /v1/subjects/{subject}", "eraseSubject", "Erase a subject's data", s.eraseSubject, begins)
	route(s, "GET /v1/operations/{id}", "getOperation", "Read or await an operation", s.getOperation)
}

func (s *server) deleteSandbox(ctx context.Context, in *OnSandbox) (*operationAnswer, error) {
	return s.operate(ctx, in.Waiting, func() (fleet.Operation, error) { return s.Fleet.Delete(ctx, callerOf(ctx), in.ID) })
}

func (s *server) pauseSandbox(ctx context.Context, in *OnSandbox) (*operationAnswer, error) {
	return s.operate(ctx, in.Waiting, func() (fleet.Operation, error) { return s.Fleet.Pause(ctx, callerOf(ctx), keyOf(ctx), in.ID) })
}

func (s *server) suspendSandbox(ctx context.Context, in *OnSandbox) (*operationAnswer, error) {
	return s.operate(ctx, in.Waiting, func() (fleet.Operation, error) { return s.Fleet.Suspend(ctx, callerOf(ctx), keyOf(ctx), in.ID) })
}

func (s *server) wakeSandbox(ctx context.Context, in *struct {
	OnSandbox
	Body *wire.Wake
},
) (*operationAnswer, error) {
	return s.operate(ctx, in.Waiting, func() (fleet.Operation, error) {
		return s.Fleet.Wake(ctx, callerOf(ctx), keyOf(ctx), in.ID, orZero(in.Body).FromDisk)
	})
}

func (s *server) forkSandbox(ctx context.Context, in *struct {
	OnSandbox
	Body *wire.Fork
},
) (*operationAnswer, error) {
	return s.operate(ctx, in.Waiting, func() (fleet.Operation, error) {
		return s.Fleet.Fork(ctx, callerOf(ctx), keyOf(ctx), in.ID, cmp.Or(orZero(orZero(in.Body).Count), 1))
	})
}

func (s *server) eraseSubject(ctx context.Context, in *struct {
	Subject string `path:"subject"`
	Waiting
},
) (*operationAnswer, error) {
	return s.operate(ctx, in.Waiting, func() (fleet.Operation, error) { return s.Fleet.EraseSubject(ctx, callerOf(ctx), in.Subject) })
}

func (s *server) getOperation(ctx context.Context, in *struct {
	ID id.Operation `path:"id"`
	Waiting
},
) (*body[wire.Operation], error) {
	reply, err := s.operate(ctx, in.Waiting, func() (fleet.Operation, error) { return s.Fleet.Operation(ctx, callerOf(ctx), in.ID) })
	if err != nil {
		return nil, err
	}
	return &body[wire.Operation]{reply.Body}, nil
}
