package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"paddock/vm/guest/account"
	"paddock/vm/guest/files"
	"paddock/vm/guest/guesttest"
	"paddock/vm/guest/process"
	"paddock/vm/guest/server"
	"paddock/vm/guest/workload"
	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

const (
	exited  = guestpb.ExitReason_EXIT_REASON_EXITED
	killed  = guestpb.ExitReason_EXIT_REASON_KILLED
	invalid = guestpb.Cause_CAUSE_INVALID_REQUEST

	userID = 61234
)

var loopback = netip.MustParseAddr("127.0.0.1")

// fixture is a real agent on loopback, with accounts and a cgroup of its own. It
// has no server.Machine: the clock and the host name are tested in a VM.
type fixture struct {
	guesttest.Agent
	home    string
	address string
	dials   *atomic.Int32
}

func start(t *testing.T) fixture {
	cgroup := makeCgroup(t)
	home, err := os.MkdirTemp("", "paddock-home")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	etc := t.TempDir()
	must(t, errors.Join(
		os.Chown(home, userID, userID),
		os.WriteFile(etc+"/passwd", fmt.Appendf(nil, "root:x:0:0::%[2]s:\nuser:x:%[1]d:%[1]d::%[2]s:/bin/bash\n", userID, home), 0o644),
		os.WriteFile(etc+"/group", fmt.Appendf(nil, "user:x:%d:\ncrew:x:%d:user\n", userID, userID+1), 0o644),
	))
	// Orphans come to the agent, as they do to PID 1.
	must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	load, err := workload.Open(cgroup, 1000)
	must(t, err)
	t.Cleanup(load.Close)
	accounts := account.NewSource(etc)
	table, err := process.NewTable(load, accounts)
	must(t, err)
	listener, err := server.Listen(netip.AddrPortFrom(loopback, 0), loopback)
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() { _ = server.New(table, files.New(accounts), nil).Serve(listener) }()

	f := fixture{home: home, address: listener.Addr().String(), dials: &atomic.Int32{}}
	client := guestclient.New(func(ctx context.Context) (net.Conn, error) {
		f.dials.Add(1)
		return (&net.Dialer{}).DialContext(ctx, "tcp", f.address)
	})
	t.Cleanup(client.Close)
	f.Agent = guesttest.New(t, client)
	return f
}

func makeCgroup(t *testing.T) string {
	for _, root := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var stat unix.Statfs_t
		if os.Geteuid() != 0 || unix.Statfs(root, &stat) != nil || stat.Type != unix.CGROUP2_SUPER_MAGIC {
			continue
		}
		dir, err := os.MkdirTemp(root, "paddock-guest-test")
		must(t, err)
		t.Cleanup(func() { removeCgroup(t, dir) })
		return dir
	}
	if os.Getenv("CI") == "true" {
		t.Fatal("this test needs root and cgroup v2")
	}
	t.Skip("this test needs root and cgroup v2")
	return ""
}

func removeCgroup(t *testing.T, dir string) {
	must(t, os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0))
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		groups, _ := filepath.Glob(dir + "/[0-9]*")
		for _, group := range groups {
			_ = unix.Rmdir(group)
		}
		if err := unix.Rmdir(dir); err == nil || time.Now().After(deadline) {
			must(t, err)
			return
		}
	}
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
	if dials := f.dials.Load(); dials > 4 {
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
