package fleet

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"paddock/fleet/internal/queries"
	"paddock/fleet/nodes"
	"paddock/fleet/workerpb"
	"paddock/tenants"
	"paddock/tenants/id"
	"paddock/tenants/usage"
)

// recoveryName is that of a checkpoint which is made for a suspend's snapshot, to say what a sandbox went back to.
const recoveryName = "recovered"

var errNotSevered = errors.New("a server may still have a connection to the lost node")

// recoverLost takes on the sandboxes of lost nodes. One that has an open operation is settled by that.
func (s *Service) recoverLost(ctx context.Context) error {
	rows, err := s.system.LostSandboxes(ctx, queries.LostSandboxesParams{SeverSeconds: nodes.SeverTime.Seconds(), Batch: reconcileBatch})
	for _, row := range rows {
		s.spawn("repair of "+string(row.ID), func(ctx context.Context) error { return s.settle(ctx, row.TenantID, row.ID) })
	}
	return err
}

// onLostNode reports whether an operation waits for an answer that cannot matter any more.
func (s *Service) onLostNode(ctx context.Context, op Operation) bool {
	sandboxes := []string{string(op.Sandbox)}
	for _, child := range op.params.Children {
		sandboxes = append(sandboxes, string(child))
	}
	lost, err := s.system.OnLostNode(ctx, sandboxes)
	return err == nil && lost
}

// takeFromLostNode settles a sandbox without its worker. That has no lease and gets none
// until it has stopped the VM, so the VM cannot send, and no server leads to it.
func (s *Service) takeFromLostNode(ctx context.Context, tenant id.Tenant, seen *Sandbox) error {
	return s.transact(ctx, tenants.System(tenant), func(t *txn) error {
		sb, err := t.lock(seen.ID)
		if err != nil || sb.seq != seen.seq || sb.held != seen.held {
			return err
		}
		node, err := t.q.LostNode(ctx, queries.LostNodeParams{ID: sb.held.Node, SeverSeconds: nodes.SeverTime.Seconds()})
		if err != nil {
			return err
		} else if !node.Severed {
			return errNotSevered
		}
		if err := usage.Cut(ctx, t.tx, tenant, sb.ID, sb.seq, node.SeenAt); err != nil {
			return err
		}
		if err := t.q.AddStray(ctx, queries.AddStrayParams{NodeID: sb.held.Node, SandboxID: sb.ID, Seq: sb.seq + 1}); err != nil {
			return err
		}
		if sb.State.inMemory() {
			return t.recover(&sb, nodes.CodeLost)
		}
		sb.held = nodes.Reservation{}
		sb.seq++
		return t.save(&sb, nodes.CodeLost)
	})
}

// recover returns a sandbox whose VM is gone to the last time that it was stored, as a new generation, or else fails it.
func (t *txn) recover(sb *Sandbox, cause string) error {
	sb.held = nodes.Reservation{}
	sb.seq++
	point, err := t.recoveryPoint(sb)
	switch {
	case err != nil:
		return err
	case point.ID == "":
		sb.end(Failed, cause, t.now)
		t.note("sandbox.fail", sb)
	default:
		sb.fallAsleep(t.now, sb.Timing.OnNodeLoss == ResumeOnLoss)
		sb.snapshot, sb.RecoveredFrom = point.SnapshotID, point.ID
		sb.Generation++
		t.note("sandbox.recover", sb)
	}
	return t.save(sb, cause)
}

// recoveryPoint returns no ID if the sandbox is not to be recovered, or cannot be.
func (t *txn) recoveryPoint(sb *Sandbox) (point queries.RecoveryPointRow, err error) {
	if sb.Timing.OnNodeLoss == FailOnLoss || sb.Labels[BuildLabel] != "" {
		return point, nil
	}
	point, err = t.q.RecoveryPoint(t.ctx, queries.RecoveryPointParams{SandboxID: sb.ID, SnapshotID: sb.snapshot, Forked: sb.Parent != "", Subject: sb.Subject})
	if point.SnapshotID == sb.snapshot || err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return point, err
	}
	storedAt, err := t.q.StoredAt(t.ctx, queries.StoredAtParams{Snapshot: sb.snapshot, SandboxID: sb.ID})
	if errors.Is(err, pgx.ErrNoRows) {
		return point, nil
	} else if err != nil {
		return point, err
	}
	point = queries.RecoveryPointRow{ID: id.New[id.Checkpoint](), SnapshotID: sb.snapshot}
	return point, t.q.InsertCheckpoint(t.ctx, queries.InsertCheckpointParams{
		ID: point.ID, TenantID: sb.Tenant, Subject: sb.Subject, SandboxID: sb.ID, Name: recoveryName, Rolling: true,
		Template: sb.Template, Env: encodeMap(sb.env), SnapshotID: sb.snapshot, CreatedAt: storedAt,
	})
}

// Readmit answers the heartbeat of a lost node. It returns nodes.ErrLost, and has the node stop its VMs,
// until that reports none and has obeyed a stop of every sandbox that was taken from it.
func (s *Service) Readmit(ctx context.Context, node id.Node, reports []*workerpb.SandboxReport) error {
	if len(reports) == 0 {
		if back, err := s.nodes.Readmit(ctx, node); err != nil {
			return err
		} else if back {
			s.log.Info("a lost node is back, and clean", "node", node)
			return nil
		}
	}
	s.spawn("cleaning of "+string(node), func(ctx context.Context) error { return s.clean(ctx, node, reports) })
	return nodes.ErrLost
}

func (s *Service) clean(ctx context.Context, node id.Node, reports []*workerpb.SandboxReport) error {
	strays, err := s.system.Strays(ctx, node)
	if err != nil {
		return err
	}
	stop := func(fence *workerpb.Fence) error {
		_, err := s.nodes.Worker(node).Stop(ctx, &workerpb.StopRequest{Fence: fence})
		if refusal := workerpb.Refusal(err); refusal != nil && refusal.Code == workerpb.CodeSuperseded {
			return nil
		}
		return err
	}
	var group errgroup.Group
	group.SetLimit(callsAtOnce)
	for _, stray := range strays {
		group.Go(func() error {
			if err := stop(&workerpb.Fence{SandboxId: string(stray.SandboxID), Seq: stray.Seq}); err != nil {
				return err
			}
			return s.system.DeleteStray(ctx, queries.DeleteStrayParams(stray))
		})
	}
	// Under its own number, this cannot stop a VM that the node is given later.
	for _, report := range reports {
		group.Go(func() error { return stop(report.GetFence()) })
	}
	return group.Wait()
}
