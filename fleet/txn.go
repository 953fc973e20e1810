package fleet

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/internal/queries"
	"paddock/fleet/nodes"
	"paddock/secrets/values"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// txn is one transaction within a caller's tenant. Locks are taken in one
// order: idempotency key, sandbox (a parent before its children), operation,
// checkpoint, quota, node, audit log.
type txn struct {
	ctx     context.Context
	tx      pgx.Tx
	q       *queries.Queries
	later   *queries.Queries // for writes, which need no round trip of their own
	service *Service
	caller  tenants.Caller
	now     time.Time
	entries []audit.Entry
}

// transact runs fn and then writes the audit entries that it noted, since the
// log's lock must come last.
func (s *Service) transact(ctx context.Context, caller tenants.Caller, fn func(*txn) error) error {
	return s.db.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) error {
		later := db.Later(tx)
		t := &txn{ctx: ctx, tx: tx, q: queries.New(tx), later: queries.New(later), service: s, caller: caller, now: s.now().UTC().Truncate(time.Microsecond)}
		if err := fn(t); err != nil {
			return err
		}
		for _, entry := range t.entries {
			if err := audit.Append(ctx, later, caller, entry); err != nil {
				return err
			}
		}
		return nil
	})
}

// guarded runs fn if the caller holds scope, and audits a refusal by either.
func guarded[T any](ctx context.Context, s *Service, caller tenants.Caller, scope tenants.Scope, action, target string, fn func() (T, error)) (T, error) {
	if err := s.audit.Require(ctx, caller, scope, action, target); err != nil {
		var none T
		return none, err
	}
	result, err := fn()
	if err != nil {
		err = s.audit.Refused(ctx, caller, action, target, err)
	}
	return result, err
}

// query is guarded for work that fits in one transaction.
func query[T any](ctx context.Context, s *Service, caller tenants.Caller, scope tenants.Scope, action, target string, fn func(*txn) (T, error)) (T, error) {
	return guarded(ctx, s, caller, scope, action, target, func() (result T, err error) {
		err = s.transact(ctx, caller, func(t *txn) (err error) {
			result, err = fn(t)
			return err
		})
		return result, err
	})
}

// note audits an action on a sandbox, if the transaction commits.
func (t *txn) note(action string, sb *Sandbox) {
	t.entries = append(t.entries, audit.Entry{Action: action, Target: string(sb.ID), Subject: sb.Subject})
}

func (t *txn) get(sandbox id.Sandbox) (Sandbox, error) {
	if !sandbox.Valid() {
		return Sandbox{}, fault.Missing("sandbox")
	}
	return decodeSandbox(t.q.GetSandbox(t.ctx, sandbox))
}

func (t *txn) lock(sandbox id.Sandbox) (Sandbox, error) {
	if !sandbox.Valid() {
		return Sandbox{}, fault.Missing("sandbox")
	}
	sb, err := decodeSandbox(t.q.LockSandbox(t.ctx, sandbox))
	if err != nil {
		return sb, err
	}
	return sb, sb.closedTo(t.caller)
}

// place admits a sandbox's VM, and holds room for it.
func (t *txn) place(sb *Sandbox, need nodes.Need) (nodes.Placement, error) {
	need.Size, need.Count = sb.Size, 1
	if err := t.admit(sb, 1, sb.State == Creating); err != nil {
		return nodes.Placement{}, t.impossibleOr(need, err)
	}
	placement, err := t.service.nodes.Place(t.ctx, t.tx, need)
	sb.held = placement.Each
	return placement, err
}

// save is the one function that changes a sandbox, which must be locked or new.
// It checks the transition, gives back room that the sandbox no longer holds,
// and records a new state or generation as an event with its cause. Writing the row
// updates the tenant's quota, and so may lock it.
func (t *txn) save(sb *Sandbox, cause string) error {
	changed := sb.State != sb.savedState
	if changed && !slices.Contains(successors[sb.savedState], sb.State) {
		return fmt.Errorf("sandbox %s cannot go from %s to %s", sb.ID, sb.savedState, sb.State)
	}
	if changed && sb.State.ended() {
		if err := values.DropSandbox(t.ctx, t.tx, sb.ID); err != nil {
			return err
		}
	}
	if changed && sb.State == Suspended {
		if err := t.stopBilling(sb, sb.seq); err != nil {
			return err
		}
	}
	row, was := sb.encode(), sb.savedHeld
	if changed || sb.Generation != sb.savedGeneration {
		row.Now, row.Cause = t.now, cause
	}
	var err error
	if sb.savedState == "" {
		err = t.later.InsertSandbox(t.ctx, row)
	} else {
		err = t.later.UpdateSandbox(t.ctx, changeable(row))
	}
	if sb.markSaved(); err != nil || was.Node == "" || was == sb.held {
		return err
	}
	return nodes.Release(t.ctx, db.Later(t.tx), was)
}
