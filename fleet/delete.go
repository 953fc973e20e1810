package fleet

import (
	"cmp"
	"context"

	"paddock/tenants"
	"paddock/tenants/id"
)

// Delete ends a sandbox in any state, and its open operation with it. The
// sandbox is deleted from this call on; the operation ends when its VM is gone.
func (s *Service) Delete(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox) (Operation, error) {
	return s.request(ctx, call{caller: caller, kind: KindDelete, sandbox: sandbox}, planDelete)
}

func planDelete(t *txn, sb *Sandbox, op *Operation) error {
	if sb.State != Deleted {
		sb.end(Deleted, cmp.Or(op.params.Cause, "deleted"), t.now)
	}
	if sb.held.Node == "" {
		op.end(Outcome{}, t.now)
	} else {
		op.Outcome = &Outcome{}
	}
	return nil
}
