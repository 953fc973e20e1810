package wire

import "encoding/json"

// Exec runs a shell command to its end.
type Exec struct {
	Command        string            `json:"command" minLength:"1" doc:"Run by the shell; at most 100 KiB."`
	User           string            `json:"user,omitempty" doc:"Default user."`
	Cwd            string            `json:"cwd,omitempty" doc:"Default the user's home."`
	Env            map[string]string `json:"env,omitempty"`
	Stdin          string            `json:"stdin,omitempty"`
	TimeoutSeconds *int64            `json:"timeout_seconds,omitempty" minimum:"1" maximum:"86400" doc:"Kills the whole process tree after this long. Default 300."`
}

// Exit is how a process ended.
type Exit struct {
	ExitCode int    `json:"exit_code" doc:"128 plus the signal's number after death by a signal."`
	Reason   string `json:"reason" doc:"exited, signaled, killed, timeout, out_of_memory, disk_full or process_limit."`
}

// ExecResult is the outcome of an Exec. Bytes that are not UTF-8 become U+FFFD;
// a process's events carry exact bytes.
type ExecResult struct {
	Exit
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated" doc:"Output is missing: each stream keeps its first MiB."`
}

// PTY is the size of a terminal.
type PTY struct {
	Cols int `json:"cols,omitempty" minimum:"1" maximum:"1000" doc:"Default 80."`
	Rows int `json:"rows,omitempty" minimum:"1" maximum:"1000" doc:"Default 24."`

	off bool // it was given as false
}

// UnmarshalJSON takes true or false as well as a size.
func (p *PTY) UnmarshalJSON(data []byte) error {
	var wanted bool
	if json.Unmarshal(data, &wanted) == nil {
		*p = PTY{off: !wanted}
		return nil
	}
	type size PTY
	return json.Unmarshal(data, (*size)(p))
}

// Wanted reports whether p asks for a terminal. It may be nil.
func (p *PTY) Wanted() bool { return p != nil && !p.off }

// StartProcess starts a process that outlives the request.
type StartProcess struct {
	Command        string            `json:"command,omitempty" doc:"Run by the shell. Give this or argv."`
	Argv           []string          `json:"argv,omitempty" maxItems:"4096" doc:"A program and its arguments, run with no shell."`
	User           string            `json:"user,omitempty" doc:"Default user."`
	Cwd            string            `json:"cwd,omitempty" doc:"Default the user's home."`
	Env            map[string]string `json:"env,omitempty"`
	PTY            *PTY              `json:"pty,omitempty" doc:"Runs the process on a terminal, whose output is all stdout. true gives 80 by 24."`
	Stdin          string            `json:"stdin,omitempty" doc:"The first input."`
	OpenStdin      bool              `json:"open_stdin,omitempty" doc:"Keeps stdin open for the input route. A terminal's always is."`
	TimeoutSeconds int64             `json:"timeout_seconds,omitempty" minimum:"0" maximum:"86400" doc:"Kills the whole process tree after this long. 0, the default, is never."`
}

// StartedProcess says how to reach a new process.
type StartedProcess struct {
	ID        string `json:"id"`
	PID       int    `json:"pid" doc:"Inside the sandbox."`
	EventsURL string `json:"events_url"`
	Token     string `json:"token" doc:"Opens this process only, for 24 hours: as a bearer token, or as ?token= on events_url."`
}

// Process is a running or recently ended process.
type Process struct {
	ID      string   `json:"id"`
	PID     int      `json:"pid"`
	Command string   `json:"command,omitempty"`
	Argv    []string `json:"argv,omitempty" nullable:"false"`
	User    string   `json:"user"`
	PTY     bool     `json:"pty"`
	Exit    *Exit    `json:"exit" doc:"Null while it runs."`
}

// Input is bytes for a process's stdin or terminal.
type Input struct {
	Data  []byte `json:"data,omitempty" doc:"Base64; at most 512 KiB once decoded."`
	Close bool   `json:"close,omitempty" doc:"Ends the input after data."`
}

// Signal is a signal for a process.
type Signal struct {
	Signal string `json:"signal" maxLength:"16" doc:"A name such as SIGTERM or TERM, or a number."`
}

// The names of a process's server-sent events.
const (
	EventStdout = "stdout" // Output
	EventStderr = "stderr" // Output
	EventGap    = "gap"    // Gap
	EventExit   = "exit"   // Exit; the last event
	EventError  = "error"  // Problem; the stream broke, and can be resumed if it is retryable
)

// Output is bytes that a process wrote.
type Output struct {
	Data []byte `json:"data"`
}

// Gap stands for output that was dropped while nobody read.
type Gap struct {
	Bytes int64 `json:"bytes"`
}
