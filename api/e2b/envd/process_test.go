package envd

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"paddock/fleet"
	"paddock/vm/guestpb"
)

const (
	succeeded = `{"exitCode":0,"exited":true,"status":"exit status 0"}{}`
	asRoot    = "Basic cm9vdDo="
)

func (p *run) types(kind, text string) result {
	p.T.Helper()
	return p.call(processService+"SendInput", fmt.Sprintf(`{%s, "input": {%q: %q}}`, p.pid, kind, base64.StdEncoding.EncodeToString([]byte(text))))
}

func TestCommands(t *testing.T) {
	r := newRig(t)
	p := r.run("Start", `{"process": {"cmd": "/bin/bash", "args": ["-c", "echo $A $PWD $USER; cat; echo oops >&2; exit 3"], "envs": {"A": "b"}, "cwd": "/"}, "stdin": false}`)
	p.ends(`{"exitCode":3,"exited":true,"status":"exit status 3","error":"exit status 3"}{}`)
	r.Equal(p.stdout()+p.stderr, "b / user\noops\n")
	r.Equal(r.fleet.audited(), "process.start")
	r.Equal(r.run("Start", startOf("id -u", ""), "Authorization", asRoot).ends(succeeded).stdout(), "0\n")
	r.run("Connect", "{"+p.pid+"}").ends(`"exitCode":3`)

	for message, want := range map[string]string{
		`{"process": {"cmd": "no-such-program"}}`:       "invalid_argument",
		`{"process": {"cmd": "true", "cwd": "/no/no"}}`: "/no/no",
		`{"process": {"cmd": "true"}, "nice": 1}`:       "nice",
		`{"process": {"cmd": "true"}} {}`:               "something follows",
		`{}`:                                            "invalid_argument",
	} {
		r.stream(processService+"Start", message).until(want)
	}
	r.stream(processService+"Start", startOf("true", ""), "Authorization", "Basic bm9ib2R5Og==").until("unauthenticated")
	r.call(processService+"List", "", "Content-Type", "application/proto").is(http.StatusUnsupportedMediaType, "JSON")
	r.call(processService+"Freeze", "{}").is(http.StatusNotFound, "unimplemented")
}

func TestInput(t *testing.T) {
	r := newRig(t)
	p := r.run("Start", startOf("wc -c", `, "tag": "counter"`))
	p.types("stdin", strings.Repeat("x", 3<<20)).is(http.StatusOK)
	streamed := frames(`{"start": {"process": {"tag": "counter"}}}`, `{"keepalive": {}}`, `{"data": {"input": {"stdin": "YWJj"}}}`)
	if reply := r.call(processService+"StreamInput", string(streamed), "Content-Type", "application/connect+json"); strings.Contains(reply.body, "error") {
		t.Error(reply.body)
	}
	r.call(processService+"CloseStdin", "{"+p.pid+"}").is(http.StatusOK)
	r.Equal(p.ends(succeeded).stdout(), fmt.Sprintln(3<<20+3))
	p.types("stdin", "late").is(http.StatusNotFound, "not_found")
	r.run("Start", startOf("sleep 600", `, "stdin": false`)).types("stdin", "x").is(http.StatusBadRequest, "stdin set to true")
}

func TestSignalsAndLists(t *testing.T) {
	r := newRig(t)
	term := r.run("Start", startOf("exec sleep 600", `, "tag": "first"`))
	kill := r.run("Start", startOf("setsid sleep 600 & echo $!; wait", "")).prints("\n")
	r.Open(&guestpb.StartRequest{Id: "internal", Command: "sleep 601"})
	list := r.call(processService+"List", "{}").is(http.StatusOK, `"cmd":"/bin/bash","args":["-c","exec sleep 600"]`, `"tag":"first"`)
	r.Equal(fmt.Sprint(strings.Count(list.body, `"pid"`)), "2")

	r.call(processService+"SendSignal", `{"process": {"tag": "first"}, "signal": "SIGNAL_SIGTERM"}`).is(http.StatusOK)
	term.ends(`{"exitCode":-1,"exited":false,"status":"signal: terminated"`)
	r.call(processService+"SendSignal", "{"+kill.pid+`, "signal": 2}`).is(http.StatusBadRequest, "SIGNAL_SIGKILL")
	r.call(processService+"SendSignal", "{"+kill.pid+`, "signal": 9}`).is(http.StatusOK)
	kill.ends(`"status":"signal: killed"`)
	r.Eventually("the child has gone", func() bool { return r.Shell("ls -d /proc/"+strings.TrimSpace(kill.stdout())+" || true") == "" })
	r.call(processService+"SendSignal", "{"+kill.pid+`, "signal": 9}`).is(http.StatusNotFound, "not_found")
	r.call(processService+"SendSignal", `{"signal": 9}`).is(http.StatusBadRequest, "pid or its tag")
	r.Equal(r.call(processService+"List", "{}").body, "{}")
	r.stream(processService+"Connect", `{"process": {"pid": 1}}`).until("not_found")
}

func TestATerminalOutlivesItsClient(t *testing.T) {
	r := newRig(t)
	p := r.run("Start", startOf("echo before; while read -r; do stty size; done", `, "pty": {"size": {"cols": 80, "rows": 24}}`)).prints("before")
	p.body.Close()
	p = r.run("Connect", "{"+p.pid+"}")
	r.call(processService+"Update", "{"+p.pid+`, "pty": {"size": {"cols": 100, "rows": 30}}}`).is(http.StatusOK)
	p.types("pty", "\n").is(http.StatusOK)
	p.prints("30 100").types("pty", "\x04").is(http.StatusOK)
	if p.ends(succeeded); !p.terminal || strings.Contains(p.stdout(), "before") {
		t.Errorf("after connecting again: %q, as a terminal's: %v", p.stdout(), p.terminal)
	}
}

func TestTheDeadlineKillsEvenWithNoClient(t *testing.T) {
	r := newRig(t)
	r.stream(processService+"Start", startOf("sleep 600", ""), "Connect-Timeout-Ms", "1000").body.Close()
	r.stream(processService+"Start", startOf("sleep 600", ""), "Connect-Timeout-Ms", "1000").until(`"code":"deadline_exceeded"`)
	r.Eventually("both are killed", func() bool { return r.call(processService+"List", "{}").body == "{}" })
}

func TestAStreamSurvivesABrokenConnection(t *testing.T) {
	r := newRig(t)
	p := r.run("Start", startOf("seq 1000; read -r; seq 1001 2000; read -r", ""), "Keepalive-Ping-Interval", "1").prints("1000\n")
	r.fleet.become(fleet.Running)
	p.until(`{"event":{"keepalive":{}}}`)
	p.types("stdin", "\n").is(http.StatusOK)
	r.Equal(p.prints("2000\n").stdout(), r.Shell("seq 2000")+"\n")

	r.fleet.become(fleet.Deleted)
	p.ends(`{"code":"unavailable","message":"The sandbox was not found: the sandbox was killed or reached its end of life"}`)
}

func TestNoCharacterIsSplit(t *testing.T) {
	r := newRig(t)
	p := r.run("Start", startOf(`printf 'a\xe2\x82'; read -r; printf '\xacb\xe2'`, "")).prints("a")
	p.types("stdin", "\n").is(http.StatusOK)
	r.Equal(strings.Join(p.ends(succeeded).pieces, "|"), "a|€b|\xe2")
}

func FuzzCharacters(f *testing.F) {
	f.Add([]byte("aé€😀z"), uint8(0))
	f.Add([]byte("😀😀😀"), uint8(2))
	f.Add([]byte("\xf0\x9f\xff\x80\x80\x80\x80\xe2"), uint8(1))
	f.Fuzz(func(t *testing.T, text []byte, step uint8) {
		var held characters
		var sent []byte
		for piece := range slices.Chunk(text, int(step)+1) {
			whole := held.whole(piece)
			if sent = append(sent, whole...); len(held) >= utf8.UTFMax || (utf8.Valid(text) && !utf8.Valid(whole)) {
				t.Fatalf("sent %q and held %q", whole, held)
			}
		}
		if !bytes.Equal(append(sent, held...), text) || (utf8.Valid(text) && len(held) > 0) {
			t.Errorf("%q became %q and %q", text, sent, held)
		}
	})
}

func TestAnExitNamesItsCause(t *testing.T) {
	end := endOf(&guestpb.Exit{ExitCode: 137, Signal: 9, Reason: guestpb.ExitReason_EXIT_REASON_OUT_OF_MEMORY})
	if want := (ended{ExitCode: -1, Status: "signal: killed", Error: "signal: killed: the sandbox ran out of memory"}); *end != want {
		t.Errorf("got %+v", *end)
	}
}
