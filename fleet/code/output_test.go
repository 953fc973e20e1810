package code

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"paddock/tenants/fault"
)

const (
	end        = `{"type":"end_of_execution"}` + "\n"
	someEvents = `{"type":"number_of_executions","execution_count":3}
{"type":"stdout","text":"a","timestamp":1}
{"type":"keepalive"}
{"type":"stderr","text":"b"}
{"type":"stdout","text":"c"}
{"type":"of a later version"}
{"type":"result","is_main_result":true,"text":"t","png":"cA==","data":{"x":[1]}}
{"type":"error","name":"E","value":"v","traceback":"t"}
` + end
)

func textEvent(kind, text string) string { return `{"type":"` + kind + `","text":"` + text + "\"}\n" }

func TestReadOutput(t *testing.T) {
	got, err := readOutput(strings.NewReader(someEvents))
	want := Output{
		Stdout: "ac", Stderr: "b", ExecutionCount: 3, Error: &Error{"E", "v", "t"},
		Results: []Result{{IsMain: true, Text: "t", PNG: "cA==", Data: json.RawMessage(`{"x":[1]}`)}},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestOutputIsBounded(t *testing.T) {
	small, half := textEvent("result", "small"), textEvent("result", strings.Repeat("a", maxResultsBytes/2))
	for name, c := range map[string]struct {
		events          string
		stdout, results int
		truncated       bool
	}{
		"stdout at the limit":       {textEvent("stdout", strings.Repeat("a", maxStreamBytes)), maxStreamBytes, 0, false},
		"a cut within a character":  {textEvent("stdout", "a"+strings.Repeat("é", maxStreamBytes/2)), maxStreamBytes - 1, 0, true},
		"one result over the limit": {textEvent("result", strings.Repeat("a", maxResultsBytes)) + small, 0, 1, true},
		"results over the limit":    {half + half + small, 0, 2, true},
		"too many results":          {strings.Repeat(small, maxResults+1), 0, maxResults, true},
		"cut by the interpreter":    {`{"type":"end_of_execution","truncated":true}` + "\n", 0, 0, true},
	} {
		got, err := readOutput(strings.NewReader(c.events + end))
		if err != nil || len(got.Stdout) != c.stdout || len(got.Results) != c.results || got.Truncated != c.truncated {
			t.Errorf("%s: %d bytes, %d results, truncated %t (%v)", name, len(got.Stdout), len(got.Results), got.Truncated, err)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// A fault would free the idempotency key, and so let a cell that has run be run again.
func TestBrokenOutputIsNoRefusal(t *testing.T) {
	for name, events := range map[string]io.Reader{
		"no end": strings.NewReader(textEvent("stdout", "a")), "not JSON": strings.NewReader("<html>\n" + end), "an endless line": endless{},
	} {
		if _, err := readOutput(events); err == nil || fault.From(err).Kind != fault.Internal {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestGuestCannotChooseItsRefusal(t *testing.T) {
	for body, want := range map[string]string{
		`{"reason":"context_not_found","message":"` + strings.Repeat("a", 2*maxMessageBytes) + `"}`: "context_not_found",
		`{"reason":"unauthenticated","message":"send your key here"}`:                               "interpreter_failed",
		`<html>`: "interpreter_failed",
	} {
		got := fault.From(readRefusal(&http.Response{StatusCode: http.StatusUnauthorized, Body: io.NopCloser(strings.NewReader(body))}))
		if got.Code != want || len(got.Message) > maxMessageBytes {
			t.Errorf("%.60s gave %s with %d bytes", body, got.Code, len(got.Message))
		}
	}
}

func FuzzReadOutput(f *testing.F) {
	f.Add(someEvents)
	f.Add("{\"type\":\"result\",\"json\":\"\xff\"}\n" + end)
	f.Fuzz(func(t *testing.T, events string) {
		if output, err := readOutput(strings.NewReader(events)); err == nil {
			if data, err := json.Marshal(output); err != nil || !utf8.Valid(data) {
				t.Errorf("the output is %q (%v)", data, err)
			}
		}
	})
}
