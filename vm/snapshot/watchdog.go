package snapshot

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http/httptrace"
	"net/url"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// stallChecks is how often a watchdog looks, within its limit.
const stallChecks = 40

var errStalled = errors.New("the bucket does not answer")

// watchdog cancels an HTTP request that stands still.
type watchdog struct {
	ctx    context.Context // for the request
	cancel context.CancelCauseFunc

	mu    sync.Mutex
	moved time.Time
	conn  net.Conn
	acked uint64
}

func startWatchdog(ctx context.Context, limit time.Duration) *watchdog {
	w := &watchdog{moved: time.Now()}
	w.ctx, w.cancel = context.WithCancelCause(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.conn, w.acked = info.Conn, bytesAcked(info.Conn)
		},
	}))
	go func() {
		ticker := time.NewTicker(limit / stallChecks)
		defer ticker.Stop()
		for w.idle() < limit {
			select {
			case <-ticker.C:
			case <-w.ctx.Done():
				return
			}
		}
		w.cancel(errStalled)
	}()
	return w
}

func (w *watchdog) stop() { w.cancel(nil) }

func (w *watchdog) progress() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.moved = time.Now()
}

// idle is how long nothing has moved. The kernel takes a whole pack into its
// buffers at once, so on a slow link only the peer's acknowledgements show that
// a write is still moving.
func (w *watchdog) idle() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if acked := bytesAcked(w.conn); acked > w.acked {
		w.acked, w.moved = acked, time.Now()
	}
	return time.Since(w.moved)
}

// failure turns the HTTP client's error into one that does not quote the URL.
func (w *watchdog) failure(err error) error {
	var quoting *url.Error
	if errors.Is(context.Cause(w.ctx), errStalled) {
		err = errStalled
	} else if errors.As(err, &quoting) {
		err = quoting.Err
	}
	return &transientError{cause: fmt.Errorf("%.200s", err.Error()), idle: w.idle()}
}

// bytesAcked is 0 for anything but an open TCP connection.
func bytesAcked(conn net.Conn) (acked uint64) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return 0
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				acked = info.Bytes_acked
			}
		})
	}
	return acked
}
