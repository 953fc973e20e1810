package wire

import "encoding/json"

// RunCode runs a cell in a sandbox of the template code-interpreter-v1.
type RunCode struct {
	Code           string            `json:"code"`
	Language       string            `json:"language,omitempty" doc:"python, bash, javascript or typescript. Default the context's, or python."`
	ContextID      string            `json:"context_id,omitempty" doc:"Default the language's own context."`
	Env            map[string]string `json:"env,omitempty" doc:"For this cell alone."`
	TimeoutSeconds *int64            `json:"timeout_seconds,omitempty" minimum:"1" maximum:"86400" doc:"Interrupts the cell after this long, which includes its wait for earlier cells. Default 300."`
}

// CodeOutput is all that a cell gave.
type CodeOutput struct {
	Stdout         string       `json:"stdout"`
	Stderr         string       `json:"stderr"`
	Results        []CodeResult `json:"results" nullable:"false"`
	Error          *CodeError   `json:"error" doc:"Null if the cell succeeded."`
	ExecutionCount int          `json:"execution_count" doc:"Numbers the cells since the context's state was new; 0 if the cell never began."`
	Truncated      bool         `json:"truncated" doc:"Output is missing: each stream keeps its first MiB, and results have 8 MiB together."`
}

// CodeResult is one value that a cell displayed or ended with, in each of its forms. The sandbox wrote them all.
type CodeResult struct {
	IsMain     bool            `json:"is_main_result" doc:"It is the value of the cell's last expression."`
	Text       string          `json:"text,omitempty"`
	HTML       string          `json:"html,omitempty"`
	Markdown   string          `json:"markdown,omitempty"`
	LaTeX      string          `json:"latex,omitempty"`
	SVG        string          `json:"svg,omitempty"`
	PNG        string          `json:"png,omitempty" doc:"Base64."`
	JPEG       string          `json:"jpeg,omitempty" doc:"Base64."`
	PDF        string          `json:"pdf,omitempty" doc:"Base64."`
	JavaScript string          `json:"javascript,omitempty"`
	JSON       json.RawMessage `json:"json,omitempty" doc:"A list or a dictionary as JSON."`
	Data       json.RawMessage `json:"data,omitempty" doc:"A table, with a list for each column."`
	Chart      json.RawMessage `json:"chart,omitempty" doc:"A figure's type, labels and numbers."`
	Extra      json.RawMessage `json:"extra,omitempty" doc:"Any other forms, by media type."`
}

// CodeError is why a cell failed.
type CodeError struct {
	Name      string `json:"name" doc:"The exception's class; or TimeoutError, KeyboardInterrupt, KernelDied, ContextBusy, or for bash ExitStatus."`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// CreateCodeContext starts a kernel with state of its own.
type CreateCodeContext struct {
	Language string `json:"language,omitempty" doc:"Default python."`
	Cwd      string `json:"cwd,omitempty" doc:"Default the user's home."`
}

// CodeContext holds the state that cells share.
type CodeContext struct {
	ID       string `json:"id" doc:"Each language has a context from the start, whose ID is the language's name."`
	Language string `json:"language"`
	Cwd      string `json:"cwd" doc:"Where its kernel starts."`
}
