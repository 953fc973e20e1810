package wire

import "time"

// File describes a file in a sandbox.
type File struct {
	Name       string    `json:"name"`
	Path       string    `json:"path"`
	Type       string    `json:"type" doc:"file, directory, symlink or other."`
	Size       int64     `json:"size"`
	Mode       string    `json:"mode" doc:"Permission bits in octal, such as 0644."`
	Owner      string    `json:"owner"`
	Group      string    `json:"group"`
	ModifiedAt time.Time `json:"modified_at"`
	Target     string    `json:"target,omitempty" doc:"Where a symlink points."`
}

// MakeDir makes a folder and its parents.
type MakeDir struct {
	Path string `json:"path" minLength:"1"`
	User string `json:"user,omitempty" doc:"Default user."`
}

// Move renames a file or folder.
type Move struct {
	From string `json:"from" minLength:"1"`
	To   string `json:"to" minLength:"1"`
	User string `json:"user,omitempty" doc:"Default user."`
}

// The names of a watch's server-sent events. EventError ends it too.
const (
	EventStarted  = "started"  // changes from now on are seen
	EventChange   = "change"   // FileChange
	EventOverflow = "overflow" // changes were missed
)

// FileChange is one change under a watched folder.
type FileChange struct {
	Path string `json:"path"`
	Type string `json:"type" doc:"create, write, remove, rename or chmod."`
}

// ProblemTrailer holds, in base64, the Problem that cut an archive short, for a client that sent "TE: trailers".
const ProblemTrailer = "Paddock-Problem"
