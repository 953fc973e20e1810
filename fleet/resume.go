package fleet

import (
	"context"
	"time"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// The calls here are for a client that must know, without a race, which state it met.

// Resume is Wake with a timeout. A sleeping sandbox wakes with it for its own. A running one only
// has its deadline moved, and never earlier; fromDisk means nothing to it. It also returns
// the sandbox as it was met. accept may refuse that.
func (s *Service) Resume(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox, timeout time.Duration, fromDisk bool, accept func(Sandbox) error) (op Operation, met Sandbox, err error) {
	op, err = s.request(ctx, call{caller: caller, kind: KindWake, sandbox: sandbox}, func(t *txn, sb *Sandbox, op *Operation) error {
		met = *sb
		if err := accept(met); err != nil {
			return err
		}
		timing, err := TimingChange{Timeout: &timeout}.apply(sb.Timing)
		if err != nil {
			return err
		}
		sb.Timing, op.params.FromDisk = timing, fromDisk && sb.State != Running
		err = planWake(t, sb, op)
		if met.State == Running {
			sb.Timing.Timeout = met.Timing.Timeout
		}
		return err
	})
	return op, met, err
}

// SuspendAwake is Suspend, but refuses a sandbox that is suspended already. With diskOnly its next wake boots its disk.
func (s *Service) SuspendAwake(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox, diskOnly bool) (Operation, error) {
	c := call{caller: caller, kind: KindSuspend, sandbox: sandbox, params: params{FromDisk: diskOnly}}
	return s.request(ctx, c, func(t *txn, sb *Sandbox, op *Operation) error {
		if sb.State == Suspended {
			return fault.New(fault.Conflict, "sandbox_suspended", "the sandbox is asleep already")
		}
		return planSuspend(t, sb, op)
	})
}

// DeleteOnce is Delete, but refuses a sandbox that is deleted already.
func (s *Service) DeleteOnce(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox) (Operation, error) {
	return s.request(ctx, call{caller: caller, kind: KindDelete, sandbox: sandbox}, func(t *txn, sb *Sandbox, op *Operation) error {
		if sb.State == Deleted {
			return sb.refuse()
		}
		return planDelete(t, sb, op)
	})
}
