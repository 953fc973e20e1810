package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/egress/profiles"
	"paddock/fleet/internal/queries"
	"paddock/fleet/nodes"
	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/vm"
)

// State is where a sandbox is in its life.
type State string

// The states. They are stored, so a value never changes.
const (
	Creating  State = "creating"
	Running   State = "running"
	Paused    State = "paused"
	Suspended State = "suspended"
	Failed    State = "failed"
	Deleted   State = "deleted"
)

// successors lists the states that may follow each one.
var successors = map[State][]State{
	"":        {Creating},
	Creating:  {Running, Failed, Deleted},
	Running:   {Paused, Suspended, Failed, Deleted},
	Paused:    {Running, Suspended, Failed, Deleted},
	Suspended: {Running, Paused, Failed, Deleted},
	Failed:    {Deleted},
	Deleted:   {},
}

// inMemory reports whether a sandbox in this state has a VM.
func (s State) inMemory() bool { return s == Running || s == Paused }

func (s State) ended() bool { return s == Failed || s == Deleted }

// Sandbox is a tenant's microVM, wherever it is.
type Sandbox struct {
	ID            id.Sandbox
	Tenant        id.Tenant
	Subject       string
	State         State
	Template      string
	Size          vm.Size
	Labels        map[string]string
	Parent        id.Sandbox
	Generation    int
	RecoveredFrom id.Checkpoint
	Egress        profiles.Choice
	Timing        Timing
	Schedule      Schedule
	EndReason     string
	CreatedAt     time.Time
	EndedAt       *time.Time

	seq           int64
	egressChanges int64
	env           map[string]string
	held          nodes.Reservation
	snapshot      id.Snapshot // the last committed one

	// What the database has, so that a save can tell what changed.
	savedState      State
	savedGeneration int
	savedHeld       nodes.Reservation
}

func (sb *Sandbox) markSaved() {
	sb.savedState, sb.savedGeneration, sb.savedHeld = sb.State, sb.Generation, sb.held
}

func (sb *Sandbox) fence() *workerpb.Fence {
	return &workerpb.Fence{SandboxId: string(sb.ID), Seq: sb.seq}
}

// end makes the sandbox failed or deleted. Its room stays held until the worker
// has let go of the VM.
func (sb *Sandbox) end(state State, reason string, now time.Time) {
	sb.State, sb.EndReason, sb.EndedAt = state, reason, &now
	sb.Schedule, sb.env, sb.snapshot, sb.Egress.Own = Schedule{}, nil, "", nil
}

// refuse explains that the sandbox's state does not allow what was asked.
func (sb *Sandbox) refuse() error {
	code := "sandbox_" + string(sb.State)
	switch sb.State {
	case Paused, Suspended:
		return fault.New(fault.Conflict, code, "the sandbox is %s; wake it first", sb.State)
	case Failed, Deleted:
		return fault.New(fault.Conflict, code, "the sandbox is %s (end_reason: %s)", sb.State, sb.EndReason)
	default:
		return fault.New(fault.Conflict, code, "the sandbox is %s", sb.State).Retry()
	}
}

// decodeSandbox takes the results of a query for one sandbox.
func decodeSandbox(row queries.Sandbox, err error) (Sandbox, error) {
	if err != nil {
		return Sandbox{}, missing(err, "sandbox")
	}
	sb := Sandbox{
		ID: row.ID, Tenant: row.TenantID, Subject: row.Subject, State: State(row.State), Template: row.Template,
		Size:   vm.Size{VCPUs: int(row.Vcpus), MemoryMiB: int(row.MemoryMib), DiskMiB: int(row.DiskMib)},
		Parent: row.ParentID, Generation: int(row.Generation), RecoveredFrom: row.RecoveredFrom,
		EndReason: row.EndReason, CreatedAt: row.CreatedAt, EndedAt: row.EndedAt,
		seq: row.Seq, egressChanges: row.EgressChanges, snapshot: row.SnapshotID,
		held: nodes.Reservation{Node: row.NodeID, MemoryMiB: int(row.ReservedMemoryMib), DiskMiB: int(row.ReservedDiskMib)},
	}
	sb.markSaved()
	err = errors.Join(
		json.Unmarshal(row.Env, &sb.env), json.Unmarshal(row.Labels, &sb.Labels), json.Unmarshal(row.Egress, &sb.Egress),
		json.Unmarshal(row.Timing, &sb.Timing), json.Unmarshal(row.Schedule, &sb.Schedule))
	if err != nil {
		return Sandbox{}, fmt.Errorf("decode sandbox %s: %w", row.ID, err)
	}
	return sb, nil
}

func (sb *Sandbox) encode() queries.InsertSandboxParams {
	return queries.InsertSandboxParams{
		ID: sb.ID, TenantID: sb.Tenant, Subject: sb.Subject, State: string(sb.State), Seq: sb.seq, Template: sb.Template,
		Vcpus: int32(sb.Size.VCPUs), MemoryMib: int32(sb.Size.MemoryMiB), DiskMib: int32(sb.Size.DiskMiB),
		Env: encodeMap(sb.env), Labels: encodeMap(sb.Labels), Timing: encode(sb.Timing), Schedule: encode(sb.Schedule),
		NodeID: sb.held.Node, ReservedMemoryMib: int32(sb.held.MemoryMiB), ReservedDiskMib: int32(sb.held.DiskMiB),
		SnapshotID: sb.snapshot, ParentID: sb.Parent, Generation: int32(sb.Generation), RecoveredFrom: sb.RecoveredFrom,
		Egress: encode(sb.Egress), EgressChanges: sb.egressChanges,
		DueAt: sb.dueAt(), EndReason: sb.EndReason, CreatedAt: sb.CreatedAt, EndedAt: sb.EndedAt,
	}
}

// changeable is the part of a sandbox's row that an update writes.
func changeable(row queries.InsertSandboxParams) queries.UpdateSandboxParams {
	return queries.UpdateSandboxParams{
		ID: row.ID, State: row.State, Seq: row.Seq, Env: row.Env, Labels: row.Labels, Timing: row.Timing, Schedule: row.Schedule,
		NodeID: row.NodeID, ReservedMemoryMib: row.ReservedMemoryMib, ReservedDiskMib: row.ReservedDiskMib,
		SnapshotID: row.SnapshotID, Generation: row.Generation, RecoveredFrom: row.RecoveredFrom, Egress: row.Egress, EgressChanges: row.EgressChanges,
		DueAt: row.DueAt, EndReason: row.EndReason, EndedAt: row.EndedAt, Now: row.Now, Cause: row.Cause,
	}
}

// encode marshals one of this package's stored types, all of which can be.
func encode[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

func encodeMap(m map[string]string) []byte {
	if m == nil {
		return []byte("{}")
	}
	return encode(m)
}

// missing turns the absence of a row into the fault for a missing object.
func missing(err error, noun string) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return fault.Missing(noun)
	}
	return err
}
