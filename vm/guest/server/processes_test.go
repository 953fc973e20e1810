package server_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"paddock/vm/guest/process"
	"paddock/vm/guestpb"
)

func (f fixture) begin(req *guestpb.StartRequest) {
	f.T.Helper()
	_, err := f.Start(f.Ctx, req)
	f.Must(err)
}

func (f fixture) process(id string) *guestpb.Process {
	f.T.Helper()
	p, err := f.GetProcess(f.Ctx, &guestpb.GetProcessRequest{Id: id})
	f.Must(err)
	return p
}

func (f fixture) awaitExit(id string) {
	f.T.Helper()
	f.Eventually(id+" exits", func() bool { return f.process(id).GetExit() != nil })
}

// awaitStall waits until a process's output has stopped growing.
func (f fixture) awaitStall(id string) {
	f.T.Helper()
	f.Eventually(id+" stalls", func() bool {
		before := f.process(id).GetOutputOffset()
		time.Sleep(100 * time.Millisecond)
		return before > process.MaxOutputBytes/2 && f.process(id).GetOutputOffset() == before
	})
}

func TestRun(t *testing.T) {
	f := start(t)
	s := f.Open(&guestpb.StartRequest{Command: `printf 'a\0\377'; echo b >/dev/stderr; id -G; exit 3`}).Ends(3, exited)
	f.Equal(s.Stdout.String()+s.Stderr.String(), fmt.Sprintf("a\x00\xff%d %d\nb\n", userID, userID+1))
	s = f.Open(&guestpb.StartRequest{Argv: []string{"printf", "%s|", "$HOME", "a b"}}).Ends(0, exited)
	f.Equal(s.Stdout.String(), "$HOME|a b|")
	s = f.Open(&guestpb.StartRequest{Command: "cat; pwd; id -u", User: "root", Cwd: "/usr"}).Ends(0, exited)
	f.Equal(s.Stdout.String(), "/usr\n0\n")
	f.Open(&guestpb.StartRequest{Command: "--version"}).Ends(127, exited)
}

func TestBadStarts(t *testing.T) {
	f := start(t)
	f.Put("text", "not a program")
	must(t, os.Mkdir(f.home+"/closed", 0o700))
	for cause, requests := range map[guestpb.Cause][]*guestpb.StartRequest{
		invalid: {
			{}, {Command: "a", Argv: []string{"a"}}, {Command: "a\x00"}, {Argv: []string{"a", "\x00"}},
			{Command: strings.Repeat("a", guestpb.MaxArgBytes+1)}, {Command: "a", Cwd: "\x00"},
			{Command: "a", Env: map[string]string{"": ""}}, {Command: "a", Pty: &guestpb.PtySize{}},
			{Command: "a", Stdin: make([]byte, guestpb.MaxInputBytes+1)}, {Command: "a", TimeoutMs: 1 << 63},
		},
		guestpb.Cause_CAUSE_UNKNOWN_USER:    {{Command: "a", User: "ada"}},
		guestpb.Cause_CAUSE_BAD_CWD:         {{Command: "a", Cwd: "none"}, {Command: "a", Cwd: "text"}, {Command: "a", Cwd: "closed"}},
		guestpb.Cause_CAUSE_NO_SUCH_PROGRAM: {{Argv: []string{"no-such"}}, {Argv: []string{""}}, {Argv: []string{"./none"}}, {Argv: []string{"./text"}}},
	} {
		for _, req := range requests {
			req.Id = "p"
			_, err := f.Start(f.Ctx, req)
			f.Refused(err, cause)
		}
	}
	_, err := f.Kill(f.Ctx, &guestpb.KillRequest{Id: "p"})
	f.Refused(err, guestpb.Cause_CAUSE_NO_SUCH_PROCESS)
	f.Shell(":" + strings.Repeat(" ", guestpb.MaxArgBytes-1))
}

func TestAnIDRunsOnce(t *testing.T) {
	f := start(t)
	req := &guestpb.StartRequest{Id: "p", Tag: "t", Command: "echo once | tee -a runs #" + strings.Repeat("é", 5000)}
	var starts sync.WaitGroup
	for range 8 {
		starts.Go(func() {
			if _, err := f.Start(f.Ctx, req); err != nil {
				t.Error(err)
			}
		})
	}
	starts.Wait()
	f.awaitExit("p")
	s := f.Open(req).Ends(0, exited)
	f.Equal(s.Stdout.String()+f.Get("runs"), "once\nonce\n")
	if p := f.process("p"); p.GetPid() != s.PID || p.GetTag() != "t" || p.GetCwd() != f.home || !p.GetTruncated() ||
		!strings.HasPrefix(req.GetCommand(), p.GetCommand()) || p.GetOutputOffset() != 5 {
		t.Errorf("described as %.300v", p)
	}
	stream, err := f.Attach(f.Ctx, &guestpb.AttachRequest{Id: "p", Offset: 6})
	f.Must(err)
	defer stream.Close()
	stream.Receive()
	f.Refused(stream.Err(), invalid)
}

func TestSlowReadersLoseNothing(t *testing.T) {
	f := start(t)
	const size = 64 << 20
	fast := f.Open(&guestpb.StartRequest{Command: fmt.Sprint("read; head /dev/zero -c ", size), KeepStdinOpen: true})
	slow := f.Follow(fast.ID).Type("\n")
	f.awaitStall(fast.ID)
	if exit := f.process(fast.ID).GetExit(); exit != nil {
		t.Fatalf("the writer was not held back: %v", exit)
	}
	var readers sync.WaitGroup
	readers.Go(func() { fast.Wait() })
	slow.Wait()
	readers.Wait()
	if fast.Stdout.Len() != size || slow.Stdout.Len() != size {
		t.Errorf("read %d and %d of %d bytes", fast.Stdout.Len(), slow.Stdout.Len(), size)
	}
}

func TestOutputWithNoReader(t *testing.T) {
	f := start(t)
	const command, size = "seq 1000000", 6888896
	for id, grace := range map[string]uint64{"no grace": 0, "short grace": 50} {
		f.begin(&guestpb.StartRequest{Id: id, Command: command, ReaderGraceMs: grace})
		f.awaitExit(id)
		s := f.Follow(id).Ends(0, exited)
		if kept := s.Stdout.Len(); s.Offset != size || kept > process.MaxOutputBytes || kept < process.MaxOutputBytes/2 ||
			!strings.HasSuffix(s.Stdout.String(), "\n1000000\n") {
			t.Errorf("%s: %d bytes after a gap of %d", id, kept, s.Gaps)
		}
	}
	f.begin(&guestpb.StartRequest{Id: "grace", Command: command, ReaderGraceMs: 600_000})
	f.awaitStall("grace")
	if s := f.Follow("grace").Ends(0, exited); s.Stdout.Len() != size {
		t.Errorf("%d bytes were lost within the grace", s.Gaps)
	}
}

func TestKillPassesAStalledReader(t *testing.T) {
	f := start(t)
	s := f.Open(&guestpb.StartRequest{Command: "setsid yes & yes"})
	f.awaitStall(s.ID)
	if exit := f.process(s.Kill().Kill().ID).GetExit(); exit.GetReason() != killed {
		t.Errorf("after Kill the exit is %v", exit)
	}
	if s.Ends(137, killed).Gaps > 0 {
		t.Errorf("the reader lost %d bytes", s.Gaps)
	}
}

func TestSurvivors(t *testing.T) {
	f := start(t)
	for _, pty := range []*guestpb.PtySize{nil, {Cols: 80, Rows: 24}} {
		s := f.Open(&guestpb.StartRequest{Command: "trap '' HUP; yes >&2 & echo $! >pid; echo last", Pty: pty})
		s.Until("last").Ends(0, exited)
		f.Shell("sleep 0.1; kill -0 $(<pid)")
		s.Kill()
		f.Shell("while [ -e /proc/$(<pid) ]; do sleep 0.01; done")
	}
	f.Open(&guestpb.StartRequest{Command: "sleep 300 & sleep 300", TimeoutMs: 50}).Ends(137, guestpb.ExitReason_EXIT_REASON_TIMEOUT)
}

func TestSignal(t *testing.T) {
	f := start(t)
	s := f.Open(&guestpb.StartRequest{Command: "echo up; sleep 300; :"}).Until("up")
	signal := func(n int32) error {
		_, err := f.Signal(f.Ctx, &guestpb.SignalRequest{Id: s.ID, Signal: n})
		return err
	}
	f.Refused(signal(0), invalid)
	f.Refused(signal(65), invalid)
	f.Must(signal(15))
	if s.Ends(143, guestpb.ExitReason_EXIT_REASON_SIGNALED).Exit.GetSignal() != 15 {
		t.Errorf("the exit is %v", s.Exit)
	}
	f.Refused(signal(15), guestpb.Cause_CAUSE_PROCESS_EXITED)
}

func TestInput(t *testing.T) {
	f := start(t)
	send := func(id, data string, end bool) error {
		_, err := f.Input(f.Ctx, &guestpb.InputRequest{Id: id, Data: []byte(data), Close: end})
		return err
	}
	large := strings.Repeat("x", guestpb.MaxInputBytes)
	s := f.Open(&guestpb.StartRequest{Command: "tr -s x; echo end; sleep 300", Stdin: []byte(large), KeepStdinOpen: true})
	s.Type("a").Type(large)
	f.Must(send(s.ID, "b", true))
	f.Equal(s.Until("end\n").Stdout.String(), "xaxbend\n")
	f.Refused(send(s.ID, "c", false), guestpb.Cause_CAUSE_STDIN_CLOSED)
	f.Must(send(s.ID, "", true))
	_, err := f.Resize(f.Ctx, &guestpb.ResizeRequest{Id: s.ID, Size: &guestpb.PtySize{Cols: 1, Rows: 1}})
	f.Refused(err, guestpb.Cause_CAUSE_NO_PTY)
	f.Refused(send(s.Kill().ID, "c", false), guestpb.Cause_CAUSE_PROCESS_EXITED)

	// Unread input is bounded, and comes free when its process ends.
	deaf := func(i int) error {
		_, err := f.Start(f.Ctx, &guestpb.StartRequest{Id: strconv.Itoa(i), Command: "sleep 300", Stdin: []byte(large)})
		return err
	}
	for i := range 8 {
		f.Must(deaf(i))
	}
	f.Refused(deaf(8), guestpb.Cause_CAUSE_STDIN_FULL)
	f.Follow("0").Kill()
	f.Eventually("there is room", func() bool { return deaf(8) == nil })
}

func TestTerminal(t *testing.T) {
	f := start(t)
	size := &guestpb.PtySize{Cols: 80, Rows: 24}
	s := f.Open(&guestpb.StartRequest{Command: "cat >typed; stty size >&2", Pty: size, Stdin: []byte("line\n")})
	_, err := f.Input(f.Ctx, &guestpb.InputRequest{Id: s.ID, Close: true})
	f.Must(err)
	f.Equal(s.Ends(0, exited).Stdout.String()+f.Get("typed"), "line\r\n24 80\r\nline\n")

	// Neither a fast exit nor a spell with no open terminal loses output.
	for range 20 {
		s = f.Open(&guestpb.StartRequest{Argv: []string{"head", "-c", "50000", "/dev/zero"}, Pty: size}).Ends(0, exited)
		f.Equal(strconv.Itoa(s.Stdout.Len()), "50000")
	}
	s = f.Open(&guestpb.StartRequest{Command: "exec <&- >&- 2>&-; sleep 0.1; echo back >/dev/tty", Pty: size})
	f.Equal(s.Ends(0, exited).Stdout.String(), "back\r\n")
}

func TestRetention(t *testing.T) {
	f := start(t)
	f.begin(&guestpb.StartRequest{Id: "awaited", Command: "echo kept", ReaderGraceMs: 600_000})
	survivor := f.Open(&guestpb.StartRequest{Command: "sleep 300 &"}).Wait()
	first := f.Open(&guestpb.StartRequest{Command: "echo gone"}).Wait()
	for range process.MaxFinishedOutputBytes/process.MaxOutputBytes + 2 {
		f.Open(&guestpb.StartRequest{Command: "head -c 1M /dev/zero"}).Wait()
	}
	if s := f.Follow(first.ID).Ends(0, exited); s.Gaps != 5 {
		t.Errorf("old output was kept: %q", &s.Stdout)
	}
	openFiles := func() int {
		fds, err := os.ReadDir("/proc/self/fd")
		f.Must(err)
		return len(fds)
	}
	before := openFiles()
	for range process.MaxFinished {
		f.Open(&guestpb.StartRequest{Argv: []string{"true"}, KeepStdinOpen: true}).Wait()
	}
	if after := openFiles(); after > before+20 {
		t.Errorf("open files grew from %d to %d", before, after)
	}
	_, err := f.GetProcess(f.Ctx, &guestpb.GetProcessRequest{Id: first.ID})
	f.Refused(err, guestpb.Cause_CAUSE_NO_SUCH_PROCESS)
	list, err := f.ListProcesses(f.Ctx, &guestpb.ListProcessesRequest{})
	f.Must(err)
	if all := list.GetProcesses(); len(all) != process.MaxFinished || all[0].GetId() != "awaited" || all[1].GetId() != survivor.ID {
		t.Errorf("%d processes are listed, from %v", len(all), all[:2])
	}
	f.Equal(f.Follow("awaited").Wait().Stdout.String(), "kept\n")
}

func TestRunningLimit(t *testing.T) {
	f := start(t)
	for i := range process.MaxRunning {
		f.begin(&guestpb.StartRequest{Id: strconv.Itoa(i), Argv: []string{"sleep", "300"}})
	}
	_, err := f.Start(f.Ctx, &guestpb.StartRequest{Id: "more", Command: "true"})
	f.Refused(err, guestpb.Cause_CAUSE_TOO_MANY_PROCESSES)
	f.Follow("0").Kill()
	f.Shell("true")
}
