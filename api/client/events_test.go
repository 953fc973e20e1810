package client

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"paddock/api/wire"
)

func output(id, name, data string) string {
	return fmt.Sprintf("id: %s\nevent: %s\ndata: {\"data\":%q}\n\n", id, name, base64.StdEncoding.EncodeToString([]byte(data)))
}

const (
	exited7 = "event: exit\ndata: {\"exit_code\":7,\"reason\":\"exited\"}\n\n"
	broke   = "event: error\ndata: {\"code\":\"broke\",\"retryable\":true}\n\n"
)

func hangAfter(start string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, start)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}
}

func TestEventsResumeBehindTheLastWholeEvent(t *testing.T) {
	c, s := scripted(t,
		cutAfter(output("1", "stdout", "\xff")+strings.TrimSuffix(output("2", "stdout", "half"), "\n")),
		refuse(503, "down", true),
		ok(": hello\n\nevent: novel\ndata: ?\n\n"+output("2", "stderr", "b")+broke),
		ok("id: 9\nevent: gap\ndata: {\"bytes\":7}\n\n"),
		ok(exited7),
	)
	events, err := Collect(c.ProcessEvents(t.Context(), "sb1", "pr1", ""))
	must(t, err)
	equal(t, events, []ProcessEvent{
		{ID: "1", Stdout: []byte("\xff")}, {ID: "2", Stderr: []byte("b")}, {ID: "9", Gap: 7},
		{ID: "9", Exit: &wire.Exit{ExitCode: 7, Reason: "exited"}},
	})
	equal(t, s.headers("Last-Event-ID"), []string{"", "1", "1", "2", "9"})
}

func TestASilentStreamIsResumed(t *testing.T) {
	c, _ := scripted(t, hangAfter(": hello\n\n"), hangAfter(exited7))
	c.maxSilence = 50 * time.Millisecond
	exit, err := c.Attach(t.Context(), "sb1", "pr1", Stdio{})
	must(t, err)
	equal(t, exit.ExitCode, 7)
}

func TestAStreamThatStaysBrokenEnds(t *testing.T) {
	for stream, want := range map[string]string{
		": hello\n\n" + broke: "(broke)",
		"":                    "unexpected EOF",
		"event: error\ndata: {\"code\":\"sandbox_deleted\"}\n\n": "(sandbox_deleted)",
		"event: stdout\ndata: {\n\n":                             "malformed stdout event",
		"data: " + strings.Repeat("x", MaxEventBytes):            "an event of over",
	} {
		c, _ := scripted(t, ok(stream))
		c.retryWindow = 100 * time.Millisecond
		if _, err := Collect(c.ProcessEvents(t.Context(), "sb1", "pr1", "")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAWatchIsNotResumed(t *testing.T) {
	c, s := scripted(t, ok("event: started\ndata: {}\n\n:\nevent: change\ndata: {\"path\":\"a\",\"type\":\"write\"}\n\n"+broke))
	events, err := Collect(c.Files("sb1", "").Watch(t.Context(), ".", true))
	if !HasCode(err, "broke") {
		t.Errorf("got %v", err)
	}
	equal(t, events, []WatchEvent{{Name: "started"}, {Name: "change", Change: wire.FileChange{Path: "a", Type: "write"}}})
	equal(t, s.lines(), []string{"GET /v1/sandboxes/sb1/files/watch?path=.&recursive=true"})
}

func parseAll(r io.Reader, limit int) (events []sseEvent, err error) {
	for reader := newSSEReader(r, limit); ; {
		event, err := reader.next()
		if err != nil {
			return events, err
		}
		events = append(events, event)
	}
}

func TestSSEFields(t *testing.T) {
	events, err := parseAll(strings.NewReader("id:1\r\ndata:  a\r\n: ping\ndata\r\nretry: 5\n\r\nevent: lost\n\nid: \x00\ndata:\n\ndata: cut\n"), 64)
	want := []sseEvent{{}, {id: "1", name: "message", data: []byte(" a\n")}, {id: "1", name: "message", data: []byte{}}}
	if diff := cmp.Diff(want, events, cmp.AllowUnexported(sseEvent{})); diff != "" || !errors.Is(err, io.EOF) {
		t.Errorf("%v\n%s", err, diff)
	}
}

// However a stream is split or cut, it gives the same events or the first of them.
func FuzzSSE(f *testing.F) {
	f.Add(output("1", "stdout", "a")+": ping\r\n\r\n"+exited7, uint(40))
	f.Add(strings.Repeat("data: 0123456789\n", 20)+"\n", uint(3))
	f.Fuzz(func(t *testing.T, stream string, cut uint) {
		const limit = 128
		whole, _ := parseAll(strings.NewReader(stream), limit)
		for _, event := range whole {
			if len(event.data) > limit || strings.ContainsAny(event.id, "\r\n\x00") {
				t.Fatalf("unsafe event %q", event)
			}
		}
		split, _ := parseAll(iotest.OneByteReader(strings.NewReader(stream)), limit)
		part, _ := parseAll(strings.NewReader(stream[:cut%uint(len(stream)+1)]), limit)
		text := func(events []sseEvent) string { return fmt.Sprintf("%q", events) }
		if text(split) != text(whole) || len(part) > len(whole) || text(part) != text(whole[:len(part)]) {
			t.Fatalf("whole %q, split %q, cut %q", whole, split, part)
		}
	})
}
