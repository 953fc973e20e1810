package fleet

import (
	"context"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/vm/guestclient"
)

// Peek is Reach for a caller that only looks: it neither waits nor wakes, and returns
// nil for a sandbox that is not running just now. The caller has checked the scope.
func (s *Service) Peek(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox) (agent *guestclient.Client, err error) {
	if !sandbox.Valid() {
		return nil, fault.Missing("sandbox")
	}
	err = s.transact(ctx, caller, func(t *txn) error {
		row, err := t.q.GetSandboxWithWork(ctx, sandbox)
		sb, err := decodeSandbox(row.Sandbox, err)
		switch {
		case err != nil:
			return err
		case sb.State.ended():
			return sb.refuse()
		case sb.State == Running && row.OpenKind == "":
			agent = s.agents.get(s.nodes, &sb)
		}
		return nil
	})
	return agent, err
}
