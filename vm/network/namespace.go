// Package network gives a guest a network that leads nowhere: a namespace that
// holds only loopback and the guest's tap. The host reaches the guest from inside
// the namespace, and the guest reaches only the sockets that Listen opens there.
package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// TapName is the name of the tap in every namespace.
const TapName = "tap0"

const threadNamespace = "/proc/thread-self/ns/net"

// A Namespace is a network namespace that a bind mount keeps alive.
type Namespace struct{ path string }

// At names the namespace that is, or will be, pinned at path.
func At(path string) Namespace { return Namespace{path} }

// Path is where the namespace is pinned.
func (n Namespace) Path() string { return n.path }

// Remove unpins the namespace, if it exists. The kernel frees it, with its tap
// and rules, once its last process and socket are gone.
func (n Namespace) Remove() error {
	err := unix.Unmount(n.path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount %s: %w", n.path, err)
	}
	if err := os.Remove(n.path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Do calls fn on a thread that is in the namespace. Sockets that fn opens, and
// processes that it starts, stay there. Goroutines that it starts are outside,
// so fn must not resolve names or hand its dialling to another goroutine.
func (n Namespace) Do(fn func() error) error {
	return visit(n.enter, func(func()) error { return fn() })
}

// Dial connects over TCP from inside the namespace. Keep-alives are off, since
// they would break the connections of a guest that is paused.
func (n Namespace) Dial(ctx context.Context, to netip.AddrPort) (conn *net.TCPConn, err error) {
	err = visit(n.enter, func(leave func()) error {
		// Once the socket exists, the wait for an answer needs no thread.
		dialer := net.Dialer{KeepAlive: -1, Control: func(string, string, syscall.RawConn) error {
			leave()
			return nil
		}}
		conn, err = dialer.DialTCP(ctx, "tcp4", netip.AddrPort{}, to)
		return err
	})
	return conn, err
}

func (n Namespace) enter() error {
	f, err := os.Open(n.path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Setns(int(f.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter the network namespace %s: %w", n.path, err)
	}
	return nil
}

// visit calls enter and then fn on one thread, which it then takes back to its
// own namespace; fn may ask for that sooner. A thread that cannot go back stays
// locked to a goroutine that ends, so the runtime never uses it again.
func visit(enter func() error, fn func(leave func()) error) error {
	result := make(chan error)
	go func() {
		var err error
		defer func() { result <- err }()
		runtime.LockOSThread()
		home, err := os.Open(threadNamespace)
		if err != nil {
			runtime.UnlockOSThread()
			return
		}
		defer home.Close()
		leave := sync.OnceFunc(func() {
			if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
				runtime.UnlockOSThread()
			}
		})
		defer leave()
		if err = enter(); err == nil {
			err = fn(leave)
		}
	}()
	return <-result
}
