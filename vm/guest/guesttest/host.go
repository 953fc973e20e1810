package guesttest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"paddock/vm/guest/account"
	"paddock/vm/guest/files"
	"paddock/vm/guest/process"
	"paddock/vm/guest/server"
	"paddock/vm/guest/workload"
	"paddock/vm/guestclient"
)

// UserID is the number of "user" in an agent on the host.
const UserID = 61234

// Host is a real agent on loopback, with accounts and a cgroup of its own. It
// leaves the kernel alone: the clock and the host name are tested in a VM.
type Host struct {
	Agent
	Home, Address string
	Dials         atomic.Int32
	SandboxFile   atomic.Pointer[[]byte] // what guestpb.SandboxFile would hold
}

// StartOnHost starts an agent in the test's process. From then on the agent reaps every
// child of that process, so start any other program before.
func StartOnHost(t *testing.T) *Host {
	cgroup := makeCgroup(t)
	home, err := os.MkdirTemp("", "paddock-home")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	etc := t.TempDir()
	must(t, errors.Join(
		os.Chown(home, UserID, UserID),
		os.WriteFile(etc+"/passwd", fmt.Appendf(nil, "root:x:0:0::%[2]s:\nuser:x:%[1]d:%[1]d::%[2]s:/bin/bash\n", UserID, home), 0o644),
		os.WriteFile(etc+"/group", fmt.Appendf(nil, "user:x:%d:\ncrew:x:%d:user\n", UserID, UserID+1), 0o644),
	))
	// Orphans come to the agent, as they do to PID 1.
	must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	load, err := workload.Open(cgroup, 1000)
	must(t, err)
	t.Cleanup(load.Close)
	accounts := account.NewSource(etc)
	table, err := process.NewTable(load, accounts)
	must(t, err)
	loopback := netip.MustParseAddr("127.0.0.1")
	listener, err := server.Listen(netip.AddrPortFrom(loopback, 0), loopback)
	must(t, err)
	t.Cleanup(func() { listener.Close() })

	host := &Host{Home: home, Address: listener.Addr().String()}
	go func() { _ = server.New(table, files.New(accounts), machine{host}).Serve(listener) }()
	client := guestclient.New(func(ctx context.Context) (net.Conn, error) {
		host.Dials.Add(1)
		return (&net.Dialer{}).DialContext(ctx, "tcp", host.Address)
	})
	t.Cleanup(client.Close)
	host.Agent = New(t, client)
	return host
}

type machine struct{ host *Host }

func (machine) SetClock(int64) error     { return nil }
func (machine) AddEntropy([]byte) error  { return nil }
func (machine) SetHostname(string) error { return nil }
func (machine) PublishHostname(string)   {}
func (machine) Sync()                    {}

func (m machine) PublishSandbox(contents []byte) { m.host.SandboxFile.Store(&contents) }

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
