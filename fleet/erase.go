package fleet

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"paddock/egress/egresslog"
	"paddock/fleet/internal/queries"
	"paddock/secrets/values"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
	"paddock/tenants/usage"
)

// eraseBatch is how many sandboxes an erase deletes before it looks for more.
const eraseBatch = 1000

const causeErased = "erased"

// EraseSubject deletes a subject's sandboxes, checkpoints, labels, secrets, egress log
// and stored replies. The audit log keeps its entries, which name the subject but hold none of its data.
func (s *Service) EraseSubject(ctx context.Context, caller tenants.Caller, subject string) (Operation, error) {
	op, err := query(ctx, s, caller, tenants.SandboxesWrite, KindErase.action(), subject, func(t *txn) (op Operation, err error) {
		if subject == "" {
			return op, fault.Invalidf("name the subject to erase")
		}
		op = t.newOperation(KindErase, params{})
		if op.subject, err = caller.ResolveSubject(subject); err != nil {
			return op, err
		}
		t.entries = append(t.entries, audit.Entry{Action: KindErase.action(), Target: subject, Subject: subject})
		return op, t.saveOperation(&op)
	})
	if err != nil {
		return op, err
	}
	return s.launch(job{op: op}), nil
}

// eraseRows removes what a subject's sandboxes leave behind, or returns those that
// must be deleted first. It looks twice, since a sandbox can add a checkpoint, and
// a checkpoint a sandbox.
func (t *txn) eraseRows(subject string) ([]id.Sandbox, error) {
	live := queries.SubjectSandboxesParams{Subject: subject, Batch: eraseBatch}
	if left, err := t.q.SubjectSandboxes(t.ctx, live); err != nil || len(left) > 0 {
		return left, err
	}
	if err := t.q.ClearSubjectLabels(t.ctx, subject); err != nil {
		return nil, err
	}
	if err := t.q.DeleteSubjectCheckpoints(t.ctx, subject); err != nil {
		return nil, err
	}
	return t.q.SubjectSandboxes(t.ctx, live)
}

// erase repeats until one transaction finds no sandbox.
func (s *Service) erase(ctx context.Context, op Operation) (_ Operation, err error) {
	op.Caller.Subject = "" // replies about the subject may be stored under an unbound key
	for caller := op.Caller; op.EndedAt == nil; op.Caller = caller {
		var left []id.Sandbox
		op, err = s.amend(ctx, op, func(t *txn, _ *Sandbox, op *Operation) (err error) {
			if left, err = t.eraseRows(op.subject); err != nil || len(left) > 0 {
				return err
			}
			op.end(Outcome{ErasedBy: new(t.now.Add(s.snapshots.ErasureDelay()))}, t.now)
			if err := values.DropSubject(ctx, t.tx, op.subject); err != nil {
				return err
			}
			if err := egresslog.ForgetSubject(ctx, t.tx, op.subject); err != nil {
				return err
			}
			if err := usage.ForgetSubject(ctx, t.tx, op.subject); err != nil {
				return err
			}
			return idempotency.ForgetSubject(ctx, t.tx, caller.Tenant, op.subject)
		})
		if err != nil {
			return op, err
		}
		var group errgroup.Group
		group.SetLimit(callsAtOnce)
		for _, sandbox := range left {
			group.Go(func() error {
				return s.complete(ctx, call{caller: caller, kind: KindDelete, sandbox: sandbox, params: params{Cause: causeErased}}, planDelete)
			})
		}
		if err := group.Wait(); err != nil {
			return op, fmt.Errorf("erase: %w", err)
		}
	}
	return op, nil
}
