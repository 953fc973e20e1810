package access

import (
	"context"
	"time"

	"paddock/fleet"
	"paddock/tenants"
	"paddock/tenants/fault"
)

const (
	settleTime = 3 * time.Second
	settlePoll = 50 * time.Millisecond
)

// CheckRunning refuses a sandbox that is not running, and wakes none. It gives
// an operation in progress a moment to show what becomes of the sandbox.
func (s *Service) CheckRunning(ctx context.Context, target Target) error {
	if err := s.audit.Require(ctx, target.Caller, tenants.SandboxesExec, "sandbox.read", string(target.Sandbox)); err != nil {
		return err
	}
	for deadline := time.Now().Add(settleTime); ; {
		if agent, err := s.fleet.Peek(ctx, target.Caller, target.Sandbox); agent != nil || err != nil {
			return err
		}
		sb, err := s.fleet.Sandbox(ctx, tenants.System(target.Caller.Tenant), target.Sandbox)
		switch {
		case err != nil:
			return err
		case sb.OnItsWay():
			return nil
		case sb.State != fleet.Running:
			return fault.New(fault.Conflict, "sandbox_"+string(sb.State), "the sandbox is %s", sb.State)
		case time.Now().After(deadline):
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(settlePoll):
		}
	}
}
