package wire

import "time"

// SandboxState is where a sandbox is in its life.
type SandboxState string

// The states of a sandbox.
const (
	Creating  SandboxState = "creating"
	Running   SandboxState = "running"
	Paused    SandboxState = "paused"
	Suspended SandboxState = "suspended"
	Failed    SandboxState = "failed"
	Deleted   SandboxState = "deleted"
)

// Timing is the time settings of a sandbox. A nil field keeps its default in a
// create, and its present value in an update.
type Timing struct {
	TimeoutSeconds            *int64  `json:"timeout_seconds,omitempty" minimum:"1" doc:"Sets the deadline this far from now, and from each wake. Default 300; more than 86400 is cut to that."`
	OnNodeLoss                *string `json:"on_node_loss,omitempty" enum:"suspend,resume,fail" doc:"If its node is lost, it returns to its last checkpoint or suspend asleep or running, or it fails. Default suspend."`
	OnTimeout                 *string `json:"on_timeout,omitempty" enum:"delete,suspend" doc:"What the deadline and the idle timeout do. Default delete."`
	IdleTimeoutSeconds        *int64  `json:"idle_timeout_seconds,omitempty" minimum:"0" maximum:"86400" doc:"Times out after this long with no running process and no call. 0, the default, is never."`
	AutoWake                  *bool   `json:"auto_wake,omitempty" doc:"Wake on the next command or file call."`
	RetentionSeconds          *int64  `json:"retention_seconds,omitempty" minimum:"0" maximum:"315360000" doc:"Deletes the sandbox once it has been suspended this long. 0, the default, is never."`
	CheckpointIntervalSeconds *int64  `json:"checkpoint_interval_seconds,omitempty" minimum:"0" maximum:"86400" doc:"Takes a rolling checkpoint this often while running; at least 5. 0, the default, is never."`
}

// CreateSandbox asks for a new sandbox. Every field is optional.
type CreateSandbox struct {
	Template     string            `json:"template,omitempty" maxLength:"128" doc:"Default base."`
	CheckpointID string            `json:"checkpoint_id,omitempty" maxLength:"64" doc:"Start from this checkpoint, with its size, in place of a template."`
	FromDisk     bool              `json:"from_disk,omitempty" doc:"Boot from the checkpoint's disk alone, without its memory."`
	VCPUs        *int              `json:"vcpus,omitempty" minimum:"1" maximum:"32" doc:"Default 1."`
	MemoryMiB    *int              `json:"memory_mib,omitempty" minimum:"256" maximum:"65536" doc:"Default 512."`
	DiskMiB      *int              `json:"disk_mib,omitempty" minimum:"1024" maximum:"262144" doc:"Default 4096."`
	Env          map[string]string `json:"env,omitempty" doc:"Variables for every process: at most 256, of 128 KiB in all."`
	Labels       map[string]string `json:"labels,omitempty" doc:"At most 64; a name has up to 128 bytes and a value up to 1024."`
	Subject      string            `json:"subject,omitempty" doc:"The tenant's end user that the sandbox belongs to."`
	EgressChoice
	Timing
}

// UpdateSandbox changes the fields that it names.
type UpdateSandbox struct {
	Labels *map[string]string `json:"labels,omitempty" doc:"Replaces all labels."`
	WakeAt OptionalTime       `json:"wake_at,omitzero" required:"false" doc:"Wakes the sandbox at this time, if it is paused or suspended then; null cancels."`
	EgressChoice
	Timing
}

// Sandbox is one microVM and its settings.
type Sandbox struct {
	ID                        string            `json:"id"`
	State                     SandboxState      `json:"state" enum:"creating,running,paused,suspended,failed,deleted"`
	Template                  string            `json:"template"`
	Subject                   string            `json:"subject"`
	Labels                    map[string]string `json:"labels"`
	VCPUs                     int               `json:"vcpus"`
	MemoryMiB                 int               `json:"memory_mib"`
	DiskMiB                   int               `json:"disk_mib"`
	CreatedAt                 time.Time         `json:"created_at"`
	Deadline                  *time.Time        `json:"deadline" doc:"When on_timeout takes effect; null unless running or paused."`
	TimeoutSeconds            int64             `json:"timeout_seconds"`
	OnNodeLoss                string            `json:"on_node_loss" enum:"suspend,resume,fail"`
	OnTimeout                 string            `json:"on_timeout" enum:"delete,suspend"`
	IdleTimeoutSeconds        int64             `json:"idle_timeout_seconds"`
	AutoWake                  bool              `json:"auto_wake"`
	RetentionSeconds          int64             `json:"retention_seconds"`
	CheckpointIntervalSeconds int64             `json:"checkpoint_interval_seconds"`
	WakeAt                    *time.Time        `json:"wake_at"`
	SuspendedAt               *time.Time        `json:"suspended_at"`
	ParentID                  *string           `json:"parent_id" doc:"The sandbox that this one was forked from."`
	Generation                int               `json:"generation" doc:"Starts at 1, and rises whenever the sandbox loses state: a rollback, or a boot from its disk alone."`
	RecoveredFrom             *string           `json:"recovered_from" doc:"The checkpoint that it last went back to."`
	EndedAt                   *time.Time        `json:"ended_at"`
	EndReason                 *string           `json:"end_reason" doc:"Why it is failed or deleted: deleted, timeout, idle, retention, erased, fork_failed, or the cause of a failure."`
	EgressChoice
}

// SandboxEvent is one change of a sandbox's state.
type SandboxEvent struct {
	Time  time.Time    `json:"time"`
	State SandboxState `json:"state"`
	Cause string       `json:"cause"`
}

// Wake undoes a pause or a suspend.
type Wake struct {
	FromDisk bool `json:"from_disk,omitempty" doc:"Boot a suspended sandbox from its disk alone. Its processes are lost."`
}

// Fork asks for copies of a sandbox, with its memory.
type Fork struct {
	Count *int `json:"count,omitempty" minimum:"1" maximum:"100" doc:"Default 1."`
}

// CreateCheckpoint asks for a checkpoint of a sandbox.
type CreateCheckpoint struct {
	Name string `json:"name,omitempty" maxLength:"128"`
}

// Rollback returns a sandbox to one of its checkpoints.
type Rollback struct {
	CheckpointID string `json:"checkpoint_id" minLength:"1" maxLength:"64"`
	FromDisk     bool   `json:"from_disk,omitempty" doc:"Boot from the checkpoint's disk alone, without its memory."`
}

// Checkpoint is a stored moment of a sandbox. It outlives the sandbox.
type Checkpoint struct {
	ID        string    `json:"id"`
	SandboxID string    `json:"sandbox_id"`
	Name      string    `json:"name"`
	Subject   string    `json:"subject"`
	Rolling   bool      `json:"rolling" doc:"Taken by checkpoint_interval_seconds, and thinned out with age."`
	CreatedAt time.Time `json:"created_at"`
}
