package fleet

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/egress/profiles"
	"paddock/fleet/nodes"
	"paddock/fleet/snapshots"
	"paddock/fleet/workerpb"
	"paddock/secrets/values"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
)

// MaxChildren is the most sandboxes that one fork makes.
const MaxChildren = 100

// Fork makes count running copies of a sandbox from one snapshot, all or none.
// A sandbox that has a VM is forked on its own node, with no upload.
func (s *Service) Fork(ctx context.Context, caller tenants.Caller, key idempotency.Key, sandbox id.Sandbox, count int) (Operation, error) {
	return s.request(ctx, call{caller: caller, key: key, kind: KindFork, sandbox: sandbox}, func(t *txn, parent *Sandbox, op *Operation) error {
		if count < 1 || count > MaxChildren {
			return fault.Invalidf("count must be from 1 to %d", MaxChildren)
		}
		egress, err := t.inheritedEgress(caller, parent)
		if err != nil {
			return err
		}
		need, err := t.forkSource(parent, op)
		if err != nil {
			return err
		}
		if err := t.admit(parent, count, true); err != nil {
			return err
		}
		need.Size, need.Count = parent.Size, count
		placement, err := s.nodes.Place(ctx, t.tx, need)
		if err != nil {
			return err
		}
		for range count {
			child := parent.child(t.now, placement.Each)
			child.Egress = egress
			op.params.Children = append(op.params.Children, child.ID)
			t.note(KindCreate.action(), &child)
			if err := t.save(&child, op.cause()); err != nil {
				return err
			}
			if err := values.CopyToSandbox(ctx, t.tx, parent.ID, child.ID); err != nil {
				return err
			}
		}
		return nil
	})
}

// inheritedEgress holds a key to its list of profiles, as a create does.
func (t *txn) inheritedEgress(caller tenants.Caller, parent *Sandbox) (profiles.Choice, error) {
	if len(caller.EgressProfiles) == 0 || caller.MayUseProfile(parent.Egress.Profile) {
		return parent.Egress, nil
	}
	return profiles.Choose(t.ctx, t.tx, caller, parent.Egress.Profile, parent.Egress.Own)
}

// forkSource picks the snapshot that the children start from, and says where they can.
func (t *txn) forkSource(parent *Sandbox, op *Operation) (nodes.Need, error) {
	switch parent.State {
	case Running, Paused:
		return nodes.Need{Only: parent.held.Node}, t.beginSnapshot(parent, op)
	case Suspended:
		op.source = parent.snapshot
		source, err := snapshots.Get(t.ctx, t.tx, op.source)
		return needFor(source, false), err
	default:
		return nodes.Need{}, parent.refuse()
	}
}

// child shares the parent's last stored snapshot, as the base of its own first upload.
func (sb *Sandbox) child(now time.Time, held nodes.Reservation) Sandbox {
	return Sandbox{
		ID: id.New[id.Sandbox](), Tenant: sb.Tenant, Subject: sb.Subject, State: Creating, Template: sb.Template, Size: sb.Size,
		Labels: sb.Labels, Parent: sb.ID, Generation: 1, Timing: sb.Timing, CreatedAt: now,
		seq: 1, env: sb.env, held: held, snapshot: sb.snapshot,
	}
}

// performFork leaves the children paused. They run once the commit has made
// them all exist, when the operation is settled.
func (s *Service) performFork(ctx context.Context, j job) (commit, error) {
	outcome := Outcome{Sandboxes: j.op.params.Children}
	if j.op.target != "" {
		captured, err := s.capture(ctx, j)
		if err != nil {
			return nil, err
		}
		outcome.Stopped = time.Duration(captured.GetStoppedMicros()) * time.Microsecond
	}
	source, err := s.snapshots.Ref(ctx, cmp.Or(j.op.target, j.op.source))
	if err != nil {
		return nil, err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(callsAtOnce)
	for _, childID := range j.op.params.Children {
		group.Go(func() error {
			child, err := decodeSandbox(s.system.GetSandbox(groupCtx, childID))
			if err != nil || child.State != Creating {
				return err
			}
			request, err := s.startRequest(groupCtx, &child, source)
			if err != nil {
				return err
			}
			request.Paused = true
			_, err = s.nodes.Worker(child.held.Node).Start(groupCtx, request)
			if refusal := workerpb.Refusal(err); refusal != nil && refusal.Code == workerpb.CodeSuperseded {
				return nil // the child has been deleted, which is no failure of the fork
			}
			return err
		})
	}
	return func(t *txn, parent *Sandbox) (Outcome, error) {
		return outcome, t.changeChildren(&j.op, j.op.cause(), func(child *Sandbox) {
			child.startRunning(t.now)
			if parent.State.inMemory() {
				child.Schedule.Deadline = parent.Schedule.Deadline
			}
		})
	}, group.Wait()
}

// dropChildren deletes the children of a fork that did not succeed.
func (t *txn) dropChildren(op *Operation) error {
	const reason = "fork_failed"
	return t.changeChildren(op, reason, func(child *Sandbox) { child.end(Deleted, reason, t.now) })
}

// changeChildren applies change to those of a fork's children that nobody has deleted.
func (t *txn) changeChildren(op *Operation, cause string, change func(*Sandbox)) error {
	var children []Sandbox // all are locked before a save locks the quota
	for _, childID := range op.params.Children {
		child, err := t.lock(childID)
		if err != nil {
			return err
		}
		if child.State == Creating {
			children = append(children, child)
		}
	}
	for _, child := range children {
		change(&child)
		child.seq++
		if err := t.save(&child, cause); err != nil {
			return err
		}
	}
	return nil
}
