package client

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/google/go-cmp/cmp"
)

// says answers a handshake, sends messages, of which those in braces are text, and hangs up.
func says(messages ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		socket, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		for _, message := range messages {
			kind := websocket.MessageBinary
			if message[0] == '{' {
				kind = websocket.MessageText
			}
			_ = socket.Write(r.Context(), kind, []byte(message))
		}
		_ = socket.CloseNow()
	}
}

func TestATerminalAttachesAgainWhereItStopped(t *testing.T) {
	s := &script{steps: []http.HandlerFunc{
		says("one", `{"type":"gap","bytes":10}`, `{"type":"newer"}`),
		func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		says("two", `{"type":"error","code":"guest_unreachable","retryable":true}`),
		says(`{"type":"exit","exit_code":3,"reason":"exited"}`),
		says(`{"type":"error","code":"sandbox_suspended"}`),
	}}
	server := httptest.NewServer(s)
	defer server.Close()
	c, _ := New(server.URL, testKey)
	var output strings.Builder
	exit, err := c.Terminal(t.Context(), "sb1", "pr1", Stdio{Stdout: &output, OnGap: func(int64) { output.WriteString("…") }})
	if err != nil || exit.ExitCode != 3 || output.String() != "one…two" {
		t.Errorf("got %+v, %v and %q", exit, err, &output)
	}
	if _, err := c.Terminal(t.Context(), "sb1", "pr1", Stdio{}); !HasCode(err, "sandbox_suspended") {
		t.Errorf("got %v", err)
	}
	const route = "GET /v1/sandboxes/sb1/processes/pr1/terminal?offset="
	if diff := cmp.Diff([]string{route + "0", route + "13", route + "13", route + "16", route + "0"}, s.lines()); diff != "" {
		t.Error(diff)
	}
}
