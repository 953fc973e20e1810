package fleet

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"paddock/fleet/internal/queries"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// Kind is what an operation does.
type Kind string

// The kinds. They are stored, so a value never changes.
const (
	KindCreate     Kind = "create"
	KindDelete     Kind = "delete"
	KindPause      Kind = "pause"
	KindSuspend    Kind = "suspend"
	KindWake       Kind = "wake"
	KindFork       Kind = "fork"
	KindCheckpoint Kind = "checkpoint"
	KindRollback   Kind = "rollback"
	KindErase      Kind = "erase"
)

// action is the kind's name in the audit log.
func (k Kind) action() string {
	if k == KindErase {
		return "subject.erase"
	}
	return "sandbox." + string(k)
}

// Operation is one lifecycle call.
type Operation struct {
	ID        id.Operation
	Kind      Kind
	Sandbox   id.Sandbox // empty for an erase
	Caller    tenants.Caller
	CreatedAt time.Time
	EndedAt   *time.Time
	// Outcome is nil until it is decided, and is not final news until EndedAt is set.
	Outcome *Outcome
	// Replayed is set for a caller whose idempotency key began it in an earlier request.
	Replayed bool

	unsaved        bool // it has no row yet
	subject        string
	params         params
	source, target id.Snapshot
	run            *run // if this server is carrying it out
}

// Outcome is an operation's result, or its failure.
type Outcome struct {
	Fault         *fault.Error  `json:"fault,omitzero"`
	FromPool      bool          `json:"from_pool,omitzero"`
	Sandboxes     []id.Sandbox  `json:"sandboxes,omitzero"`
	Checkpoint    id.Checkpoint `json:"checkpoint,omitzero"`
	UploadedBytes int64         `json:"uploaded_bytes,omitzero"`
	Stopped       time.Duration `json:"stopped,omitzero"`
	ErasedBy      *time.Time    `json:"erased_by,omitzero"`
}

// params is what an operation needs beyond its sandbox's row.
type params struct {
	// Cause is set when Paddock itself began the operation.
	Cause      string        `json:"cause,omitzero"`
	Hold       bool          `json:"hold,omitzero"`   // the cause is a hold on the tenant
	Move       bool          `json:"move,omitzero"`   // a suspend that is followed by a wake elsewhere
	Resume     bool          `json:"resume,omitzero"` // a wake that undoes a sleep which the tenant did not ask for
	FromDisk   bool          `json:"from_disk,omitzero"`
	Children   []id.Sandbox  `json:"children,omitzero"`
	Checkpoint id.Checkpoint `json:"checkpoint,omitzero"`
	Name       string        `json:"name,omitzero"`
}

func (t *txn) newOperation(kind Kind, p params) Operation {
	return Operation{ID: id.New[id.Operation](), Kind: kind, Caller: t.caller, CreatedAt: t.now, params: p, unsaved: true}
}

// cause is what the operation's events record.
func (op *Operation) cause() string { return cmp.Or(op.params.Cause, string(op.Kind)) }

// end closes the operation, which unpins its snapshots. It keeps no text of the
// tenant's, which an erasure would miss.
func (op *Operation) end(outcome Outcome, now time.Time) {
	op.Outcome, op.EndedAt, op.source, op.target, op.params.Name = &outcome, &now, "", "", ""
}

// decodeOperation takes the results of a query for one operation.
func decodeOperation(row queries.Operation, err error) (Operation, error) {
	if err != nil {
		return Operation{}, missing(err, "operation")
	}
	op := Operation{
		ID: row.ID, Kind: Kind(row.Kind), Sandbox: row.SandboxID, CreatedAt: row.CreatedAt, EndedAt: row.EndedAt,
		subject: row.Subject, source: row.SourceSnapshotID, target: row.TargetSnapshotID,
	}
	err = errors.Join(json.Unmarshal(row.Caller, &op.Caller), json.Unmarshal(row.Params, &op.params))
	if row.Outcome != nil {
		err = errors.Join(err, json.Unmarshal(row.Outcome, &op.Outcome))
	}
	if err != nil {
		return Operation{}, fmt.Errorf("decode operation %s: %w", row.ID, err)
	}
	return op, nil
}

func (t *txn) saveOperation(op *Operation) error {
	var outcome []byte
	if op.Outcome != nil {
		outcome = encode(op.Outcome)
	}
	if !op.unsaved {
		return t.later.UpdateOperation(t.ctx, queries.UpdateOperationParams{
			ID: op.ID, Params: encode(op.params), SourceSnapshotID: op.source, TargetSnapshotID: op.target, Outcome: outcome, EndedAt: op.EndedAt,
		})
	}
	op.unsaved = false
	return t.later.InsertOperation(t.ctx, queries.InsertOperationParams{
		ID: op.ID, TenantID: op.Caller.Tenant, Subject: op.subject, SandboxID: op.Sandbox, Kind: string(op.Kind),
		Caller: encode(op.Caller), Params: encode(op.params), SourceSnapshotID: op.source, TargetSnapshotID: op.target,
		Outcome: outcome, CreatedAt: op.CreatedAt, EndedAt: op.EndedAt, RetrySeconds: retryPeriod.Seconds(),
	})
}
