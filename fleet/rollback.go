package fleet

import (
	"context"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
)

// Rollback returns a sandbox to one of its checkpoints, running, as a new
// generation. If that fails, the sandbox goes on as it was.
func (s *Service) Rollback(ctx context.Context, caller tenants.Caller, key idempotency.Key, sandbox id.Sandbox, checkpoint id.Checkpoint, fromDisk bool) (Operation, error) {
	c := call{caller: caller, key: key, kind: KindRollback, sandbox: sandbox, params: params{Checkpoint: checkpoint, FromDisk: fromDisk}}
	return s.request(ctx, c, func(t *txn, sb *Sandbox, op *Operation) error {
		row, source, err := t.pinCheckpoint(checkpoint)
		switch {
		case err != nil:
			return err
		case row.SandboxID != sb.ID:
			return fault.Invalidf("the checkpoint is of sandbox %s; to use it elsewhere, create a sandbox from it", row.SandboxID)
		case sb.State == Suspended:
			return t.placeFromSnapshot(sb, op, source.ID)
		case !sb.State.inMemory():
			return sb.refuse()
		}
		op.source = source.ID
		return t.admitInPlace(sb)
	})
}

func (s *Service) performRollback(ctx context.Context, j job) (commit, error) {
	_, err := s.start(ctx, j)
	return func(t *txn, sb *Sandbox) (Outcome, error) {
		sb.snapshot, sb.RecoveredFrom = j.op.source, j.op.params.Checkpoint
		sb.Generation++
		sb.startRunning(t.now)
		return Outcome{Checkpoint: sb.RecoveredFrom}, nil
	}, err
}
