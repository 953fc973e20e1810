package wire

import "time"

// Template is a name with at least one build that succeeded.
type Template struct {
	ID        string        `json:"id" doc:"For one of the platform's, its name."`
	Name      string        `json:"name"`
	Platform  bool          `json:"platform"`
	BuildID   *string       `json:"build_id" doc:"The build that was named, else the default tag's, else the newest. The size is its."`
	VCPUs     int           `json:"vcpus"`
	MemoryMiB int           `json:"memory_mib"`
	DiskMiB   int           `json:"disk_mib"`
	Tags      []TemplateTag `json:"tags" nullable:"false"`
	Builds    int           `json:"builds" doc:"How many that succeeded are kept."`
	PoolSize  int           `json:"pool_size"`
	CreatedAt *time.Time    `json:"created_at" doc:"Null for the platform's, like updated_at."`
	UpdatedAt *time.Time    `json:"updated_at"`
}

// TemplateTag is a movable name for one of a template's builds.
type TemplateTag struct {
	Name    string    `json:"name"`
	BuildID string    `json:"build_id"`
	MovedAt time.Time `json:"moved_at"`
}

// UpdateTemplate is the body of PATCH /v1/templates/{template}.
type UpdateTemplate struct {
	PoolSize int `json:"pool_size" minimum:"0" maximum:"100" doc:"How many VMs of the default tag to keep ready."`
}

// CreateBuild is the body of POST /v1/builds. It has one of Dockerfile, Image, Archive and Template.
type CreateBuild struct {
	Name string   `json:"name" doc:"The template's name, which may end in :TAG."`
	Tags []string `json:"tags,omitzero" required:"false" doc:"Moved to the build once it succeeds. With none, and none in the name, that is the tag default."`

	Dockerfile string            `json:"dockerfile,omitzero" required:"false" doc:"The text of a single-stage Dockerfile. FROM paddock/NAME names a template."`
	Context    string            `json:"context,omitzero" required:"false" doc:"The hash of the upload that COPY reads: a tar, plain or in gzip."`
	BuildArgs  map[string]string `json:"build_args,omitzero" required:"false"`
	Image      string            `json:"image,omitzero" required:"false" doc:"A reference to an image in a registry."`
	Archive    string            `json:"archive,omitzero" required:"false" doc:"The hash of an upload: an OCI layout in a tar, or what docker save writes."`
	Template   string            `json:"template,omitzero" required:"false" doc:"Another template."`

	RegistryUsername string `json:"registry_username,omitzero" required:"false"`
	RegistryPassword string `json:"registry_password,omitzero" required:"false" doc:"Kept sealed until the build ends, and never shown."`

	StartCommand string `json:"start_command,omitzero" required:"false" doc:"Left running in the snapshot. Default: the Dockerfile's ENTRYPOINT and CMD, else the parent template's."`
	ReadyCommand string `json:"ready_command,omitzero" required:"false" doc:"Repeated until it succeeds, and then the snapshot is taken."`

	VCPUs     *int `json:"vcpus,omitzero" required:"false" minimum:"1" doc:"Default: the parent template's, or base's, like the next two."`
	MemoryMiB *int `json:"memory_mib,omitzero" required:"false" minimum:"1"`
	DiskMiB   *int `json:"disk_mib,omitzero" required:"false" minimum:"1"`

	EgressProfile string `json:"egress_profile,omitzero" required:"false" doc:"For the steps and the start command. Default: the tenant's."`
	NoCache       bool   `json:"no_cache,omitzero" required:"false" doc:"Repeat every step."`
}

// BuildState is where a build is in its life.
type BuildState string

// The states of a build.
const (
	BuildWaiting   BuildState = "waiting"
	BuildQueued    BuildState = "queued"
	BuildRunning   BuildState = "running"
	BuildSucceeded BuildState = "succeeded"
	BuildFailed    BuildState = "failed"
	BuildCancelled BuildState = "cancelled"
)

// Build is one making of a template. Once it has ended, only its tags change.
type Build struct {
	ID         string     `json:"id"`
	TemplateID string     `json:"template_id"`
	Name       string     `json:"name"`
	State      BuildState `json:"state" enum:"waiting,queued,running,succeeded,failed,cancelled"`
	Tags       []string   `json:"tags" nullable:"false" doc:"Once it has succeeded, those that it has now; otherwise those that it asked for."`
	VCPUs      int        `json:"vcpus" doc:"0 if it was left to the default and the build has not succeeded, like the next two."`
	MemoryMiB  int        `json:"memory_mib"`
	DiskMiB    int        `json:"disk_mib"`
	SandboxID  *string    `json:"sandbox_id" doc:"The last that its steps ran in, by which the egress log knows it. Null if all were cached."`
	Error      *Problem   `json:"error,omitzero" required:"false" doc:"Why it failed."`
	FailedStep int        `json:"failed_step,omitzero" required:"false" doc:"From 1."`
	CreatedAt  time.Time  `json:"created_at"`
	StartedAt  *time.Time `json:"started_at"`
	EndedAt    *time.Time `json:"ended_at"`
}

// BuildLine is one line of a build's log.
type BuildLine struct {
	Offset int       `json:"offset" doc:"From 0, with no gaps."`
	Time   time.Time `json:"time"`
	Level  string    `json:"level" enum:"info,output,error" doc:"output is what a command wrote."`
	Step   int       `json:"step" doc:"From 1; 0 is outside the steps."`
	Text   string    `json:"text"`
}

// The events of a build.
const (
	EventLine  = "line"  // a BuildLine
	EventEnded = "ended" // the Build
)

// Upload is a tar that builds can read.
type Upload struct {
	Hash string `json:"hash"`
}
