package wire

// The types of a terminal's text messages that are not also a process's events, as EventGap, EventExit and EventError are.
const (
	TerminalResize    = "resize"   // the only one from a client
	TerminalAttached  = "attached" // the first from the server
	TerminalKeepAlive = "keepalive"
)

// TerminalMessage is a text message on a terminal's WebSocket. Binary messages are the terminal's bytes.
type TerminalMessage struct {
	Type string `json:"type"`

	Cols int `json:"cols,omitempty"` // resize
	Rows int `json:"rows,omitempty"`

	Process string `json:"process,omitempty"` // attached
	Offset  int64  `json:"offset,omitempty"`  // each byte of output or of a gap adds one

	Bytes int64 `json:"bytes,omitempty"` // gap

	ExitCode int    `json:"exit_code,omitempty"` // exit
	Reason   string `json:"reason,omitempty"`

	Code      string `json:"code,omitempty"` // error
	Detail    string `json:"detail,omitempty"`
	Retryable bool   `json:"retryable,omitempty"`
}
