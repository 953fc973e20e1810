package fleet

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"paddock/api/wire"
	"paddock/e2e/stack"
)

// origin is a server outside the fleet, which notes when each line arrives and through which worker.
type origin struct {
	address netip.AddrPort

	mu    sync.Mutex
	ticks map[netip.Addr][]time.Time
}

func newOrigin(listener net.Listener) *origin {
	o := &origin{address: netip.MustParseAddrPort(listener.Addr().String()), ticks: map[netip.Addr][]time.Time{}}
	go serve(listener, func(conn net.Conn) {
		from := netip.MustParseAddrPort(conn.RemoteAddr().String()).Addr()
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			o.mu.Lock()
			o.ticks[from] = append(o.ticks[from], time.Now())
			o.mu.Unlock()
		}
	})
	return o
}

func (o *origin) rules() wire.EgressChoice {
	rule := wire.EgressRule{CIDR: o.address.Addr().String() + "/32", Ports: []int{int(o.address.Port())}, Mode: "tcp"}
	return wire.EgressChoice{Egress: &wire.EgressRules{Allow: []wire.EgressRule{rule}}}
}

// ticker is a script that sends a line twice a second on one connection, and opens another whenever that breaks.
func (o *origin) ticker() string {
	return fmt.Sprintf(`trap '' PIPE; while :; do { while echo tick; do read -t 0.5 <>idle; done; } >/dev/tcp/%s/%d; read -t 0.5 <>idle; done`,
		o.address.Addr(), o.address.Port())
}

// since returns when lines have come through a worker after a time.
func (o *origin) since(w *worker, after time.Time) (ticks []time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, tick := range o.ticks[w.addr] {
		if tick.After(after) {
			ticks = append(ticks, tick)
		}
	}
	return ticks
}

func (o *origin) awaitTick(t *testing.T, w *worker) {
	t.Helper()
	now := time.Now()
	stack.Eventually(t, "a guest sends through "+w.node, func() error {
		if len(o.since(w, now)) == 0 {
			return errors.New("nothing has arrived")
		}
		return nil
	})
}
