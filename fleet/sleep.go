package fleet

import (
	"context"
	"time"

	"paddock/fleet/snapshots"
	"paddock/fleet/workerpb"
	"paddock/secrets"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
)

// Pause freezes a sandbox in memory. Its deadline goes on.
func (s *Service) Pause(ctx context.Context, caller tenants.Caller, key idempotency.Key, sandbox id.Sandbox) (Operation, error) {
	return s.request(ctx, call{caller: caller, key: key, kind: KindPause, sandbox: sandbox}, planPause)
}

func planPause(t *txn, sb *Sandbox, op *Operation) error {
	switch sb.State {
	case Running:
	case Paused:
		op.end(Outcome{}, t.now)
	default:
		return sb.refuse()
	}
	return nil
}

func (s *Service) performPause(ctx context.Context, j job) (commit, error) {
	return func(t *txn, sb *Sandbox) (Outcome, error) {
		sb.State, sb.Schedule.ActiveAt = Paused, t.now
		return Outcome{}, nil
	}, s.setPaused(ctx, &j.sandbox, true)
}

func (s *Service) setPaused(ctx context.Context, sb *Sandbox, paused bool) error {
	_, err := s.nodes.Worker(sb.held.Node).SetPaused(ctx, &workerpb.SetPausedRequest{Fence: sb.fence(), Paused: paused})
	return err
}

// Suspend stores a sandbox and frees its VM: upload, commit, then destroy. If
// the upload fails, the sandbox goes on as it was.
func (s *Service) Suspend(ctx context.Context, caller tenants.Caller, key idempotency.Key, sandbox id.Sandbox) (Operation, error) {
	return s.request(ctx, call{caller: caller, key: key, kind: KindSuspend, sandbox: sandbox}, planSuspend)
}

func planSuspend(t *txn, sb *Sandbox, op *Operation) error {
	switch sb.State {
	case Running, Paused:
		return t.beginSnapshot(sb, op)
	case Suspended: // if that was only to move it, it now stays so
		sb.Schedule = sb.Schedule.staySuspended()
		op.end(Outcome{}, t.now)
		return nil
	default:
		return sb.refuse()
	}
}

func (s *Service) performSuspend(ctx context.Context, j job) (commit, error) {
	s.awaitCalls(ctx, j)
	upload, err := s.capture(ctx, j)
	return func(t *txn, sb *Sandbox) (Outcome, error) {
		sb.fallAsleep(t.now, j.op.params.Move)
		sb.snapshot = j.op.target
		timedOut := j.op.params.Cause == string(deadlineTimer) || j.op.params.Cause == string(idleTimer)
		sb.Schedule.DiskOnly = j.op.params.FromDisk || (timedOut && sb.Timing.DiskOnly)
		return Outcome{UploadedBytes: upload.GetUploadedBytes()}, snapshots.Commit(ctx, t.tx, j.op.target, upload)
	}, err
}

// beginSnapshot records the snapshot that op will take, on top of the sandbox's last.
func (t *txn) beginSnapshot(sb *Sandbox, op *Operation) error {
	op.target = id.New[id.Snapshot]()
	return snapshots.Begin(t.ctx, t.tx, snapshots.Snapshot{ID: op.target, Tenant: sb.Tenant, Node: sb.held.Node, Size: sb.Size}, sb.snapshot)
}

// capture has the worker take the operation's target snapshot. A fork's is not
// uploaded, and only a suspend's leaves the VM standing still.
func (s *Service) capture(ctx context.Context, j job) (_ *workerpb.CaptureResponse, err error) {
	request := &workerpb.CaptureRequest{Fence: j.sandbox.fence(), Upload: j.op.Kind != KindFork, StayPaused: j.op.Kind == KindSuspend}
	if request.Snapshot, err = s.snapshots.Ref(ctx, j.op.target); err != nil {
		return nil, keyFailure(err)
	}
	if request.Parent, err = s.snapshots.Ref(ctx, j.sandbox.snapshot); err != nil {
		return nil, err
	}
	return s.nodes.Worker(j.sandbox.held.Node).Capture(ctx, request)
}

// keyFailure makes an operation fail, not wait, when the secret store cannot give its key.
func keyFailure(err error) error {
	if f := fault.From(err); f.Code == secrets.CodeUnavailable {
		return workerpb.Refuse(f)
	}
	return err
}

// Wake undoes a pause or a suspend, waiting for one that is in progress, and
// starts the timeout afresh. With fromDisk a suspended sandbox boots from its
// disk alone, as a new generation.
func (s *Service) Wake(ctx context.Context, caller tenants.Caller, key idempotency.Key, sandbox id.Sandbox, fromDisk bool) (Operation, error) {
	return s.request(ctx, call{caller: caller, key: key, kind: KindWake, sandbox: sandbox, params: params{FromDisk: fromDisk}}, planWake)
}

func planWake(t *txn, sb *Sandbox, op *Operation) error {
	switch {
	case sb.State == Suspended:
		op.params.FromDisk = op.params.FromDisk || sb.Schedule.DiskOnly
		return t.placeFromSnapshot(sb, op, sb.snapshot)
	case !sb.State.inMemory():
		return sb.refuse()
	case op.params.FromDisk:
		return fault.New(fault.Conflict, "sandbox_"+string(sb.State), "from_disk is for a suspended sandbox, and this one is %s", sb.State)
	}
	if err := t.admitInPlace(sb); err != nil {
		return err
	}
	if sb.State == Running {
		sb.startRunning(t.now)
		op.end(Outcome{}, t.now)
	}
	return nil
}

// placeFromSnapshot finds room for a suspended sandbox to start from source.
func (t *txn) placeFromSnapshot(sb *Sandbox, op *Operation, source id.Snapshot) error {
	snapshot, err := snapshots.Get(t.ctx, t.tx, source)
	if err != nil {
		return err
	}
	op.source = source
	_, err = t.place(sb, needFor(snapshot, op.params.FromDisk))
	return err
}

func (s *Service) performWake(ctx context.Context, j job) (_ commit, err error) {
	if j.sandbox.State == Paused {
		err = s.setPaused(ctx, &j.sandbox, false)
	} else {
		_, err = s.start(ctx, j)
	}
	return func(t *txn, sb *Sandbox) (Outcome, error) {
		if j.op.params.FromDisk {
			sb.Generation++
		}
		if j.op.params.Resume {
			sb.resume(t.now)
			return Outcome{}, nil
		}
		sb.startRunning(t.now)
		if !sb.Schedule.WakeAt.After(t.now) { // a later one is for the next sleep
			sb.Schedule.WakeAt = time.Time{}
		}
		return Outcome{}, nil
	}, err
}
