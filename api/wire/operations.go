package wire

import "time"

// OperationState is how far an operation has come.
type OperationState string

// The states of an operation.
const (
	OperationPending   OperationState = "pending"
	OperationRunning   OperationState = "running"
	OperationSucceeded OperationState = "succeeded"
	OperationFailed    OperationState = "failed"
)

// Operation is one lifecycle call. It ends even if a server or worker crashes.
type Operation struct {
	ID        string           `json:"id"`
	Kind      string           `json:"kind" doc:"create, delete, pause, suspend, wake, fork, checkpoint, rollback or erase."`
	State     OperationState   `json:"state" enum:"pending,running,succeeded,failed"`
	SandboxID *string          `json:"sandbox_id" doc:"Null for an erase."`
	Result    *OperationResult `json:"result" doc:"Null unless it succeeded."`
	Error     *Problem         `json:"error" doc:"Null unless it failed."`
	CreatedAt time.Time        `json:"created_at"`
	EndedAt   *time.Time       `json:"ended_at"`
}

// Ended reports whether the operation has succeeded or failed.
func (o Operation) Ended() bool { return o.State == OperationSucceeded || o.State == OperationFailed }

// OperationResult has the fields that the operation's kind gives.
type OperationResult struct {
	FromPool      bool       `json:"from_pool,omitempty" doc:"create: the VM came from the warm pool."`
	SandboxIDs    []string   `json:"sandbox_ids,omitempty" doc:"fork: the children."`
	CheckpointID  string     `json:"checkpoint_id,omitempty" doc:"checkpoint, rollback."`
	UploadedBytes *int64     `json:"uploaded_bytes,omitempty" doc:"suspend, checkpoint: bytes sent to the bucket, the manifest included."`
	StoppedMS     float64    `json:"stopped_ms,omitempty" doc:"fork, checkpoint: how long the sandbox stood still."`
	ErasedBy      *time.Time `json:"erased_by,omitempty" doc:"erase: when the last bytes will be gone from the bucket."`
}
