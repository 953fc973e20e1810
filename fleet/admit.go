package fleet

import (
	"cmp"
	"context"
	"errors"

	"paddock/fleet/internal/queries"
	"paddock/fleet/nodes"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota"
	"paddock/tenants/usage"
)

// admit refuses count VMs like sb's unless the tenant's terms allow them, and gives
// sb the lifetime of those terms. Every way to a node's room leads through here.
func (t *txn) admit(sb *Sandbox, count int, created bool) error {
	size := sb.Size
	if sb.Labels[BuildLabel] != "" { // the limit on builds bounds these
		terms, err := quota.Lock(t.ctx, t.tx, sb.Tenant)
		return cmp.Or(err, terms.Holds.Refusal(), terms.CheckSize(size.VCPUs, size.MemoryMiB, size.DiskMiB))
	}
	terms, err := quota.Admit(t.ctx, t.tx, sb.Tenant,
		quota.Demand{Count: count, VCPUs: size.VCPUs, MemoryMiB: size.MemoryMiB, DiskMiB: size.DiskMiB, New: created})
	sb.Timing.Lifetime = terms.Limits.Lifetime()
	return err
}

// impossibleOr explains a size that no worker has by that, since no larger plan would help.
func (t *txn) impossibleOr(need nodes.Need, refusal error) error {
	if f := fault.From(refusal); f.Kind == fault.Limited && !f.Retryable {
		if err := nodes.Probe(t.ctx, t.tx, need); fault.Is(err, fault.Invalid) {
			return err
		}
	}
	return refusal
}

// admitInPlace is admit for a sandbox that is to run in the room that it has.
func (t *txn) admitInPlace(sb *Sandbox) error {
	terms, err := quota.TermsOf(t.ctx, t.tx, sb.Tenant)
	sb.Timing.Lifetime = terms.Limits.Lifetime()
	return cmp.Or(err, terms.Holds.Refusal())
}

// stopBilling ends the charge for the VM that the steps up to seq leave the sandbox with.
func (t *txn) stopBilling(sb *Sandbox, seq int64) error {
	return usage.Cut(t.ctx, t.tx, sb.Tenant, sb.ID, seq, t.now)
}

func (s *Service) suspendHeld(ctx context.Context) error {
	rows, err := s.system.HeldSandboxes(ctx, queries.HeldSandboxesParams{TriedBefore: s.now().Add(-timerBackoff), Batch: reconcileBatch})
	for _, row := range rows {
		s.spawn("hold on "+string(row.ID), func(ctx context.Context) error { return s.hold(ctx, row.TenantID, row.ID) })
	}
	return err
}

// hold suspends a sandbox whose tenant is on hold, and bills it no further. If
// that fails it is left paused, until the next try or a wake.
func (s *Service) hold(ctx context.Context, tenant id.Tenant, sandbox id.Sandbox) error {
	c := call{caller: tenants.System(tenant), kind: KindSuspend, sandbox: sandbox, params: params{Hold: true}}
	_, err := s.begin(ctx, c, func(t *txn, sb *Sandbox, op *Operation) error {
		terms, err := quota.TermsOf(ctx, t.tx, tenant)
		if err != nil {
			return err
		}
		if len(terms.Holds) == 0 || !sb.State.inMemory() || t.now.Sub(sb.Schedule.HeldAt) < timerBackoff {
			return errNotDue
		}
		op.params.Cause, sb.Schedule.HeldAt = string(terms.Holds[0]), t.now
		if err := t.stopBilling(sb, sb.seq+1); err != nil { // the next step settles this one
			return err
		}
		return planSuspend(t, sb, op)
	})
	if errors.Is(err, errNotDue) {
		return nil
	}
	return err
}
