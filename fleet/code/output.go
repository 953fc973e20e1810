package code

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// What is kept of a cell's output.
const (
	maxStreamBytes  = 1 << 20 // of each of stdout and stderr
	maxResultsBytes = 8 << 20 // of all results together, as JSON
	maxResults      = 1000
	maxErrorBytes   = 64 << 10 // of each field

	// maxEventsBytes is twice what our interpreter sends for one cell.
	maxEventsBytes = 64 << 20
)

// Output is all that a cell gave.
type Output struct {
	Stdout  string   `json:"stdout"`
	Stderr  string   `json:"stderr"`
	Results []Result `json:"results"`
	Error   *Error   `json:"error"`
	// ExecutionCount numbers the cells of one kernel. It is 0 for a cell that never began.
	ExecutionCount int  `json:"execution_count"`
	Truncated      bool `json:"truncated"`
}

// A Result is one value in each of its forms. PNG, JPEG and PDF are in base64.
type Result struct {
	IsMain     bool            `json:"is_main_result"`
	Text       string          `json:"text,omitempty"`
	HTML       string          `json:"html,omitempty"`
	Markdown   string          `json:"markdown,omitempty"`
	LaTeX      string          `json:"latex,omitempty"`
	SVG        string          `json:"svg,omitempty"`
	PNG        string          `json:"png,omitempty"`
	JPEG       string          `json:"jpeg,omitempty"`
	PDF        string          `json:"pdf,omitempty"`
	JavaScript string          `json:"javascript,omitempty"`
	JSON       json.RawMessage `json:"json,omitempty"`
	Data       json.RawMessage `json:"data,omitempty"`
	Chart      json.RawMessage `json:"chart,omitempty"`
	Extra      json.RawMessage `json:"extra,omitempty"`
}

// Error is why a cell failed.
type Error struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// event is one line from the interpreter. Text is also that of stdout and stderr.
type event struct {
	Type string `json:"type"`
	Result
	Error
	ExecutionCount int  `json:"execution_count"`
	Truncated      bool `json:"truncated"`
}

type collector struct {
	output         Output
	stdout, stderr strings.Builder
	resultsBytes   int
}

func readOutput(events io.Reader) (Output, error) {
	var c collector
	lines := bufio.NewReaderSize(io.LimitReader(events, maxEventsBytes), 64<<10)
	for {
		line, whole, err := readLine(lines, maxResultsBytes)
		if err != nil {
			return Output{}, fmt.Errorf("the interpreter's reply ended before the cell: %w", err)
		}
		if !whole {
			c.output.Truncated = true
			continue
		}
		var e event
		if err := json.Unmarshal(bytes.ToValidUTF8(line, []byte("\uFFFD")), &e); err != nil {
			return Output{}, fmt.Errorf("read the interpreter's reply: %w", err)
		}
		if e.Type != "end_of_execution" {
			c.add(&e, len(line))
			continue
		}
		_, _ = lines.Peek(1) // to the reply's end, so that its connection can be used again
		c.output.Stdout, c.output.Stderr, c.output.Truncated = c.stdout.String(), c.stderr.String(), c.output.Truncated || e.Truncated
		return c.output, nil
	}
}

// readLine skips the line if it has more than limit bytes.
func readLine(lines *bufio.Reader, limit int) (line []byte, whole bool, err error) {
	for whole = true; ; {
		part, err := lines.ReadSlice('\n')
		if whole = whole && len(line)+len(part) <= limit; whole {
			line = append(line, part...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, whole, err
		}
	}
}

func (c *collector) add(e *event, size int) {
	switch e.Type {
	case "stdout":
		c.write(&c.stdout, e.Text)
	case "stderr":
		c.write(&c.stderr, e.Text)
	case "result":
		if c.resultsBytes+size > maxResultsBytes || len(c.output.Results) == maxResults {
			c.output.Truncated = true
			return
		}
		c.resultsBytes += size
		c.output.Results = append(c.output.Results, e.Result)
	case "error":
		c.output.Error = &Error{clip(e.Name, maxErrorBytes), clip(e.Value, maxErrorBytes), clip(e.Traceback, maxErrorBytes)}
	case "number_of_executions":
		c.output.ExecutionCount = e.ExecutionCount
	}
}

func (c *collector) write(stream *strings.Builder, text string) {
	kept := clip(text, maxStreamBytes-stream.Len())
	stream.WriteString(kept)
	c.output.Truncated = c.output.Truncated || len(kept) < len(text)
}
