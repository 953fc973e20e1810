package server_test

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"paddock/vm/guest/guesttest"
	"paddock/vm/guestpb"
)

const (
	exited  = guestpb.ExitReason_EXIT_REASON_EXITED
	killed  = guestpb.ExitReason_EXIT_REASON_KILLED
	invalid = guestpb.Cause_CAUSE_INVALID_REQUEST

	userID = guesttest.UserID
)

type fixture struct {
	guesttest.Agent
	home    string
	address string
	host    *guesttest.Host
}

func start(t *testing.T) fixture {
	host := guesttest.StartOnHost(t)
	return fixture{host.Agent, host.Home, host.Address, host}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyThePeerIsServed(t *testing.T) {
	f := start(t)
	for from, served := range map[string]bool{"127.0.0.1": true, "127.0.0.2": false} {
		var reply []byte
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
		if conn, err := dialer.Dial("tcp", f.address); err == nil {
			_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
			reply, _ = io.ReadAll(conn)
			conn.Close()
		}
		if served != (len(reply) > 0) {
			t.Errorf("from %s: %q", from, reply)
		}
	}
}

func TestCallsShareAConnection(t *testing.T) {
	f := start(t)
	for range 10 {
		f.State()
		f.Put("a", f.Shell("echo hi"))
		f.Equal(f.Get("a"), "hi")
	}
	if dials := f.host.Dials.Load(); dials > 4 {
		t.Errorf("40 calls in turn took %d connections", dials)
	}
}

func TestPrepare(t *testing.T) {
	f := start(t)
	prepare := func(req *guestpb.PrepareRequest) error {
		_, err := f.Prepare(f.Ctx, req)
		return err
	}
	env := func(name, value string) *guestpb.Environment {
		return &guestpb.Environment{Vars: map[string]string{name: value, "B": "sandbox"}}
	}
	f.Must(prepare(&guestpb.PrepareRequest{Env: env("A", "1")}))
	for _, req := range []*guestpb.PrepareRequest{
		{UnixNanos: -1}, {Hostname: "a\nb"}, {Hostname: strings.Repeat("a", 65)},
		{Entropy: make([]byte, guestpb.MaxEntropyBytes+1)}, {Env: env("A=", "")}, {Env: env("A", "\x00")},
	} {
		f.Refused(prepare(req), invalid)
	}
	s := f.Open(&guestpb.StartRequest{Command: "echo $A $B", Env: map[string]string{"B": "own"}})
	f.Equal(s.Ends(0, exited).Stdout.String(), "1 own\n")
	f.Must(prepare(&guestpb.PrepareRequest{Env: &guestpb.Environment{}}))
	f.Equal(f.Shell("echo $A$B"), "")

	stalled := f.Open(&guestpb.StartRequest{Command: "head -c 200M /dev/zero"})
	f.Must(prepare(&guestpb.PrepareRequest{DropConnections: true}))
	f.awaitExit(stalled.ID)
}

func TestIdle(t *testing.T) {
	f := start(t)
	awaitIdle := func() { f.Eventually("it is idle", func() bool { return f.State().GetIdleMs() >= 100 }) }
	checkBusy := func(running uint32) {
		t.Helper()
		time.Sleep(20 * time.Millisecond)
		if s := f.State(); s.GetIdleMs() != 0 || s.GetRunningProcesses() != running || s.GetVersion() != guestpb.Version {
			t.Errorf("the status is %v", s)
		}
	}
	awaitIdle()
	watch := f.StartWatch("~", false)
	checkBusy(0)
	watch.Close()
	awaitIdle()
	f.begin(&guestpb.StartRequest{Id: "p", Command: "sleep 300"})
	checkBusy(1)
	f.Follow("p").Kill().Ends(137, killed)
	awaitIdle()

	before := f.State().GetIdleMs()
	_, err := f.Prepare(f.Ctx, &guestpb.PrepareRequest{})
	f.Must(err)
	if idle := f.State().GetIdleMs(); idle < before {
		t.Errorf("Prepare counted as activity: idle for %d ms before it, and %d ms after", before, idle)
	}
}
