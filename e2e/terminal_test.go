package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/creack/pty"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

// terminalSocket is a terminal as a browser uses it.
type terminalSocket struct {
	t      *testing.T
	socket *websocket.Conn
	output string
	offset int64
}

func (l *siteLab) attach(t *testing.T, process, query string) *terminalSocket {
	t.Helper()
	socket, _, err := websocket.Dial(t.Context(), l.URL+"/v1/sandboxes/"+l.sandbox+"/processes/"+process+"/terminal?"+query, nil) //nolint:bodyclose // Dial does
	expectNoError(t, err)
	t.Cleanup(func() { _ = socket.CloseNow() })
	socket.SetReadLimit(-1)
	s := &terminalSocket{t: t, socket: socket}
	first := s.next()
	if s.offset = first.Offset; first.Type != wire.TerminalAttached || first.Process != process {
		t.Fatalf("the first message is %+v", first)
	}
	return s
}

func (s *terminalSocket) send(kind websocket.MessageType, text string) {
	s.t.Helper()
	expectNoError(s.t, s.socket.Write(s.t.Context(), kind, []byte(text)))
}

func (s *terminalSocket) next() (m wire.TerminalMessage) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), stack.Patience)
	defer cancel()
	switch kind, data, err := s.socket.Read(ctx); {
	case err != nil:
		s.t.Fatalf("after %q: %v", s.output, err)
	case kind == websocket.MessageBinary:
		s.output, s.offset = s.output+string(data), s.offset+int64(len(data))
	default:
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.DisallowUnknownFields()
		expectNoError(s.t, decoder.Decode(&m))
	}
	return m
}

func (s *terminalSocket) until(text string) {
	s.t.Helper()
	for !strings.Contains(s.output, text) {
		s.next()
	}
}

func (s *terminalSocket) last() wire.TerminalMessage {
	s.t.Helper()
	for {
		if m := s.next(); m.Type == wire.EventExit || m.Type == wire.EventError {
			return m
		}
	}
}

func (l *siteLab) testTerminal(t *testing.T) {
	const script = `stty -echo; stty size; read x; stty size; seq 5000; read x; printf '\377%s' "$x"; exit 3`
	process := stack.Must(l.Start(t.Context(), l.sandbox, wire.StartProcess{Command: script, PTY: &wire.PTY{Cols: 90, Rows: 20}}))(t)
	token := "token=" + process.Token
	first := l.attach(t, process.ID, token)
	first.until("20 90")
	first.send(websocket.MessageText, `{"type":"resize","cols":132,"rows":43}`)
	first.send(websocket.MessageBinary, "\n")
	first.until("43 132")
	_ = first.socket.CloseNow()

	for _, bad := range []string{"ls\n", `{"type":"resize","cols":1001,"rows":1}`} {
		spoilt := l.attach(t, process.ID, token)
		if spoilt.send(websocket.MessageText, bad); spoilt.last().Code != "invalid_request" {
			t.Errorf("the text message %q was taken", bad)
		}
	}
	second := l.attach(t, process.ID, fmt.Sprintf("%s&offset=%d", token, first.offset))
	second.send(websocket.MessageBinary, "é\n")
	if last := second.last(); last.ExitCode != 3 || last.Reason != "exited" {
		t.Errorf("it ended with %+v", last)
	}
	want := "20 90\r\n43 132\r\n"
	for i := range 5000 {
		want += fmt.Sprintf("%d\r\n", i+1)
	}
	if got := first.output + second.output; got != want+"\xffé" {
		t.Errorf("two sockets gave %d bytes, want %d: %.40q…%q", len(got), len(want)+3, got, got[max(0, len(got)-20):])
	}

	plain := stack.Must(l.Start(t.Context(), l.sandbox, wire.StartProcess{Command: "true"}))(t)
	_, err := l.Terminal(t.Context(), l.sandbox, plain.ID, client.Stdio{})
	expectCode(t, err, "no_pty")
}

// screen is a run of the command line on a terminal.
type screen struct {
	t *testing.T
	*os.File
	cmd   *exec.Cmd
	shown string
}

func (l *siteLab) onScreen(t *testing.T, cols uint16, args ...string) *screen {
	s := &screen{t: t, cmd: l.CLI(t, args...)}
	s.File = stack.Must(pty.StartWithSize(s.cmd, &pty.Winsize{Cols: cols, Rows: 30}))(t)
	t.Cleanup(func() { s.Close() })
	return s
}

// after types keys, and returns the first match of a pattern in what is shown from then on.
func (s *screen) after(keys, pattern string) string {
	s.t.Helper()
	stack.Must(s.WriteString(keys))(s.t)
	for from, chunk := len(s.shown), make([]byte, 4096); ; {
		n, err := s.Read(chunk)
		s.shown += string(chunk[:n])
		if match := regexp.MustCompile(pattern).FindString(s.shown[from:]); match != "" {
			return match
		} else if err != nil {
			s.t.Fatalf("no %s in %q: %v", pattern, s.shown, err)
		}
	}
}

func (s *screen) wantExit(code int) {
	s.t.Helper()
	if err := s.cmd.Wait(); s.cmd.ProcessState.ExitCode() != code {
		s.t.Errorf("got %v, want code %d, after %q", err, code, s.shown)
	}
}

func (l *siteLab) testShell(t *testing.T) {
	first := l.onScreen(t, 100, "sandbox", "shell", l.sandbox)
	first.after("", `\$ `)
	first.after("kept=4; stty size\r", "30 100")
	process := strings.Fields(first.after("~.", `--attach \w+\s`))[1]
	first.wantExit(0)
	wantCommand(t, l.CLI(t, "sandbox", "ps", l.sandbox), 0, process)

	second := l.onScreen(t, 120, "sandbox", "shell", l.sandbox, "--attach", process)
	second.after("", "30 100")
	second.after(`until [ "$(stty size)" = "30 120" ]; do :; done; sh -c 'echo $((6*7)); exec sleep 600'`+"\r", `42\r`)
	second.after("\x03", `\$ `)
	second.after("exit $kept\r", "logout")
	second.wantExit(4)
}
