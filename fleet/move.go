package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"paddock/fleet/internal/queries"
	"paddock/fleet/nodes"
	"paddock/fleet/snapshots"
	"paddock/fleet/workerpb"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota"
)

const (
	// movesAtOnce bounds the sandboxes that are leaving one node.
	movesAtOnce = 4
	causeDrain  = "drain"
)

// drain moves sandboxes off the nodes that are draining. A move is a suspend, and a wake that begins as that ends.
func (s *Service) drain(ctx context.Context) error {
	rows, err := s.system.DrainingSandboxes(ctx, queries.DrainingSandboxesParams{Now: s.now(), AtOnce: movesAtOnce, LeaseSeconds: workerpb.Lease.Seconds()})
	for _, row := range rows {
		s.spawn("move of "+string(row.ID), func(ctx context.Context) error { return s.move(ctx, row.TenantID, row.ID, row.Node) })
	}
	return err
}

func (s *Service) move(ctx context.Context, tenant id.Tenant, sandbox id.Sandbox, from id.Node) error {
	c := call{caller: tenants.System(tenant), kind: KindSuspend, sandbox: sandbox, params: params{Cause: causeDrain, Move: true}}
	err := s.complete(ctx, c, func(t *txn, sb *Sandbox, op *Operation) error {
		node, err := t.q.NodeKind(ctx, from)
		if err != nil {
			return err
		} else if sb.held.Node != from || !sb.State.inMemory() || nodes.Intent(node.Intent) != nodes.Draining {
			return errNotDue
		}
		compat, err := t.q.RunningCompat(ctx, queries.RunningCompatParams{Node: from, Snapshot: string(sb.snapshot)})
		if err != nil {
			return err
		}
		if err := nodes.Probe(ctx, t.tx, nodes.Need{Size: sb.Size, Count: 1, Compat: compat, HostKernel: node.HostKernel}); err != nil {
			return err
		}
		return planSuspend(t, sb, op)
	})
	if failure, ok := errors.AsType[*fault.Error](err); ok {
		return s.nodes.NoteDrainFailure(ctx, from, failure.Message)
	} else if err == nil {
		return s.nodes.NoteDrainFailure(ctx, from, "")
	} else if errors.Is(err, errNotDue) {
		return nil
	}
	return err
}

// continueMove begins the wake in the transaction that ends the suspend, so that calls find the sandbox busy
// throughout, and its tenant's limits do not count it afresh. If the room has gone, its timer tries again.
func (t *txn) continueMove(sb *Sandbox, suspend *Operation) (*job, error) {
	if err := t.saveOperation(suspend); err != nil || sb.held.Node != "" {
		return nil, err
	}
	source, err := snapshots.Get(t.ctx, t.tx, sb.snapshot)
	if err != nil {
		return nil, err
	}
	need := needFor(source, false)
	need.Size, need.Count = sb.Size, 1
	var placement nodes.Placement
	if err = t.lockQuota(sb); err == nil {
		placement, err = t.service.nodes.Place(t.ctx, t.tx, need)
	}
	if _, refused := errors.AsType[*fault.Error](err); refused {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	sb.held = placement.Each
	sb.seq++
	wake := t.newOperation(KindWake, params{Cause: causeDrain, Resume: true})
	wake.Sandbox, wake.subject, wake.source = sb.ID, sb.Subject, sb.snapshot
	t.note(KindWake.action(), sb)
	err = cmp.Or(t.save(sb, causeDrain), t.saveOperation(&wake))
	return &job{wake, *sb}, err
}

func planResume(t *txn, sb *Sandbox, op *Operation) error {
	op.params.Resume = true
	return t.placeFromSnapshot(sb, op, sb.snapshot)
}

// fallAsleep makes the sandbox suspended. If it is to resume, it keeps its times.
func (sb *Sandbox) fallAsleep(now time.Time, resume bool) {
	was := sb.Schedule
	sb.Schedule = Schedule{SuspendedAt: now, WakeAt: was.WakeAt}
	if resume {
		sb.Schedule.ResumeAt, sb.Schedule.ResumePaused = now, sb.State == Paused
		sb.Schedule.Deadline, sb.Schedule.StartedAt = was.Deadline, was.StartedAt
	}
	sb.State = Suspended
}

func (s Schedule) staySuspended() Schedule {
	s.ResumeAt, s.ResumePaused, s.Deadline, s.StartedAt = time.Time{}, false, time.Time{}, time.Time{}
	return s
}

// resuming reports whether the sandbox is asleep only until there is room for it.
func (sb *Sandbox) resuming() bool { return sb.State == Suspended && !sb.Schedule.ResumeAt.IsZero() }

// resume puts the sandbox back as it was. Its sleep does not count against its timeout.
func (sb *Sandbox) resume(now time.Time) {
	was := sb.Schedule
	slept := now.Sub(was.ResumeAt)
	sb.Schedule = Schedule{Deadline: was.Deadline.Add(slept), WakeAt: was.WakeAt, ActiveAt: now, CheckpointedAt: now}
	if !was.StartedAt.IsZero() {
		sb.Schedule.StartedAt = was.StartedAt.Add(slept)
	}
	if sb.State = Running; was.ResumePaused {
		sb.State = Paused
	}
}

// lockQuota takes the lock that comes before a node's, and refuses a tenant that is on hold.
func (t *txn) lockQuota(sb *Sandbox) error {
	terms, err := quota.Lock(t.ctx, t.tx, sb.Tenant)
	return cmp.Or(err, terms.Holds.Refusal())
}
