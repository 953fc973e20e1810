package fleet

import (
	"context"
	"time"

	"paddock/fleet/internal/queries"
	"paddock/fleet/snapshots"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
	"paddock/tenants/quota"
)

// The bounds of checkpoints.
const (
	MaxCheckpoints         = 100 // for one sandbox, rolling ones apart
	MaxCheckpointNameBytes = 128
)

// Checkpoint is a stored moment of a sandbox. It outlives the sandbox and its node.
type Checkpoint struct {
	ID        id.Checkpoint
	Sandbox   id.Sandbox
	Name      string
	Subject   string
	Rolling   bool
	DiskOnly  bool // sandboxes made from it are to boot its disk
	CreatedAt time.Time
}

func newCheckpoint(row queries.Checkpoint) Checkpoint {
	return Checkpoint{ID: row.ID, Sandbox: row.SandboxID, Name: row.Name, Subject: row.Subject, Rolling: row.Rolling, DiskOnly: row.DiskOnly, CreatedAt: row.CreatedAt}
}

// TakeCheckpoint stores a sandbox as it is now, and lets it go on.
func (s *Service) TakeCheckpoint(ctx context.Context, caller tenants.Caller, key idempotency.Key, sandbox id.Sandbox, name string) (Operation, error) {
	return s.takeCheckpoint(ctx, call{caller: caller, key: key, kind: KindCheckpoint, sandbox: sandbox, params: params{Name: name}})
}

// TakeDiskCheckpoint is TakeCheckpoint for one that is DiskOnly.
func (s *Service) TakeDiskCheckpoint(ctx context.Context, caller tenants.Caller, key idempotency.Key, sandbox id.Sandbox, name string) (Operation, error) {
	return s.takeCheckpoint(ctx, call{caller: caller, key: key, kind: KindCheckpoint, sandbox: sandbox, params: params{Name: name, FromDisk: true}})
}

func (s *Service) takeCheckpoint(ctx context.Context, c call) (Operation, error) {
	return s.request(ctx, c, func(t *txn, sb *Sandbox, op *Operation) error {
		if err := tenants.CheckName("name", c.params.Name, MaxCheckpointNameBytes); err != nil {
			return err
		}
		kept, err := t.q.CountKeptCheckpoints(ctx, sb.ID)
		if err != nil {
			return err
		}
		if kept >= MaxCheckpoints {
			return fault.New(fault.Conflict, "too_many_checkpoints", "a sandbox can have %d checkpoints; delete one first", MaxCheckpoints)
		}
		if sb.State.inMemory() {
			if _, err := quota.AdmitStorage(ctx, t.tx, sb.Tenant); err != nil {
				return err
			}
		}
		return planCheckpoint(t, sb, op)
	})
}

func planCheckpoint(t *txn, sb *Sandbox, op *Operation) error {
	op.params.Checkpoint = id.New[id.Checkpoint]()
	switch sb.State {
	case Running, Paused:
		return t.beginSnapshot(sb, op)
	case Suspended: // it is stored already
		err := t.addCheckpoint(sb, op.params)
		op.end(Outcome{Checkpoint: op.params.Checkpoint}, t.now)
		return err
	default:
		return sb.refuse()
	}
}

func (s *Service) performCheckpoint(ctx context.Context, j job) (commit, error) {
	upload, err := s.capture(ctx, j)
	return func(t *txn, sb *Sandbox) (Outcome, error) {
		if err := snapshots.Commit(ctx, t.tx, j.op.target, upload); err != nil {
			return Outcome{}, err
		}
		sb.snapshot, sb.Schedule.CheckpointedAt = j.op.target, t.now
		return Outcome{
			Checkpoint: j.op.params.Checkpoint, UploadedBytes: upload.GetUploadedBytes(),
			Stopped: time.Duration(upload.GetStoppedMicros()) * time.Microsecond,
		}, t.addCheckpoint(sb, j.op.params)
	}, err
}

// addCheckpoint names the sandbox's last snapshot. A rolling checkpoint thins out the earlier ones.
func (t *txn) addCheckpoint(sb *Sandbox, p params) error {
	if p.Checkpoint == "" { // a workshop's, which its build keeps
		return nil
	}
	rolling := p.Cause == string(checkpointTimer)
	err := t.q.InsertCheckpoint(t.ctx, queries.InsertCheckpointParams{
		ID: p.Checkpoint, TenantID: sb.Tenant, Subject: sb.Subject, SandboxID: sb.ID, Name: p.Name, Rolling: rolling,
		Template: sb.Template, Env: encodeMap(sb.env), SnapshotID: sb.snapshot, CreatedAt: t.now, DiskOnly: p.FromDisk || sb.Schedule.DiskOnly,
	})
	if err != nil || !rolling {
		return err
	}
	rows, err := t.q.RollingCheckpoints(t.ctx, sb.ID)
	if err != nil {
		return err
	}
	times := make([]time.Time, len(rows))
	for i, row := range rows {
		times[i] = row.CreatedAt
	}
	for _, i := range thinOut(times) {
		if err := t.deleteCheckpoint(rows[i].ID); err != nil {
			return err
		}
	}
	return nil
}

// pinCheckpoint returns a checkpoint with its snapshot, and keeps both until the transaction ends.
func (t *txn) pinCheckpoint(checkpoint id.Checkpoint) (queries.Checkpoint, snapshots.Snapshot, error) {
	if !checkpoint.Valid() {
		return queries.Checkpoint{}, snapshots.Snapshot{}, fault.Missing("checkpoint")
	}
	row, err := t.q.PinCheckpoint(t.ctx, checkpoint)
	if err != nil {
		return row, snapshots.Snapshot{}, missing(err, "checkpoint")
	}
	snapshot, err := snapshots.Get(t.ctx, t.tx, row.SnapshotID)
	return row, snapshot, err
}

// Checkpoint returns a checkpoint.
func (s *Service) Checkpoint(ctx context.Context, caller tenants.Caller, checkpoint id.Checkpoint) (Checkpoint, error) {
	return query(ctx, s, caller, tenants.SandboxesRead, "checkpoint.read", string(checkpoint), func(t *txn) (Checkpoint, error) {
		if !checkpoint.Valid() {
			return Checkpoint{}, fault.Missing("checkpoint")
		}
		row, err := t.q.GetCheckpoint(ctx, checkpoint)
		return newCheckpoint(row), missing(err, "checkpoint")
	})
}

// Checkpoints lists checkpoints, newest first. An empty sandbox or subject selects all.
func (s *Service) Checkpoints(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox, subject string, page tenants.PageRequest) (tenants.Page[Checkpoint], error) {
	return query(ctx, s, caller, tenants.SandboxesRead, "checkpoint.list", string(sandbox), func(t *txn) (none tenants.Page[Checkpoint], err error) {
		window, err := page.Window()
		if err != nil {
			return none, err
		}
		if subject, err = caller.ResolveSubject(subject); err != nil {
			return none, err
		}
		if sandbox != "" {
			if _, err := t.get(sandbox); err != nil {
				return none, err
			}
		}
		rows, err := t.q.ListCheckpoints(ctx, queries.ListCheckpointsParams{
			Sandbox: string(sandbox), Subject: subject, BeforeTime: window.Time, BeforeID: window.ID, FetchRows: window.Fetch(),
		})
		items := make([]Checkpoint, len(rows))
		for i, row := range rows {
			items[i] = newCheckpoint(row)
		}
		return tenants.NewPage(window, items, func(c Checkpoint) (time.Time, string) { return c.CreatedAt, string(c.ID) }), err
	})
}

// DeleteCheckpoint deletes a checkpoint. The sandboxes made from it are not affected.
func (s *Service) DeleteCheckpoint(ctx context.Context, caller tenants.Caller, checkpoint id.Checkpoint) error {
	_, err := query(ctx, s, caller, tenants.SandboxesWrite, actionDeleteCheckpoint, string(checkpoint), func(t *txn) (struct{}, error) {
		if !checkpoint.Valid() {
			return struct{}{}, fault.Missing("checkpoint")
		}
		return struct{}{}, t.deleteCheckpoint(checkpoint)
	})
	return err
}

const actionDeleteCheckpoint = "checkpoint.delete"

func (t *txn) deleteCheckpoint(checkpoint id.Checkpoint) error {
	subject, err := t.q.DeleteCheckpoint(t.ctx, checkpoint)
	t.entries = append(t.entries, audit.Entry{Action: actionDeleteCheckpoint, Target: string(checkpoint), Subject: subject})
	return missing(err, "checkpoint")
}
