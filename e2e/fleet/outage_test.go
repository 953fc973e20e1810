package fleet

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"paddock/e2e/stack"
	"paddock/fleet/nodes"
	"paddock/fleet/workerpb"
)

const outageLength = 3 * workerpb.Lease

// outage checks that what begin does for three leases closes the gateways, and costs nothing else.
func (s *story) outage(t *testing.T, begin, end func()) {
	state := func() (text []string) {
		for _, w := range []*witness{s.stored, s.traveller, s.steady} {
			text = append(text, w.history(t))
		}
		return text
	}
	losses := func() (count int) {
		for _, server := range s.servers {
			count += strings.Count(server.Log(), "a node is lost")
		}
		return count
	}
	before, lostBefore := strings.Join(state(), "\n"), losses()
	if lostBefore != 2 {
		t.Fatalf("the servers have logged %d lost nodes", lostBefore)
	}
	checkpoint := s.steady.begin(t, s.servers[0], http.MethodPost, "/checkpoints")
	begin()
	began := time.Now()
	time.Sleep(outageLength)
	if late := s.origin.since(s.killed, began.Add(nodes.MinLostAfter)); len(late) > 0 {
		t.Errorf("a guest still sent %s into the outage", late[len(late)-1].Sub(began))
	}
	end()
	s.awaitLeases(t, s.workers...)
	s.origin.awaitTick(t, s.killed)
	stack.Must(s.steady.api.Wait(t.Context(), checkpoint))(t)
	s.traveller.expectWhole(t)
	s.steady.expectWhole(t)
	if after := strings.Join(state(), "\n"); after != before || losses() != lostBefore {
		t.Fatalf("%d nodes were lost. The sandboxes' histories were\n%s\nand are\n%s", losses()-lostBefore, before, after)
	}
}

func (s *story) testDatabaseOutage(t *testing.T) {
	s.outage(t, func() { must(t, s.db.server.Stop()) }, func() {
		if reply := s.servers[0].api.Do(t, http.MethodPost, "/v1/sandboxes", ""); reply.Status != http.StatusServiceUnavailable {
			t.Errorf("without the database a create got %d %s", reply.Status, reply.Body)
		}
		s.db.start(t)
	})
	s.expectBilledOnce(t)
	s.steady.awaitBilled(t, time.Since(s.steady.ready))
}

func (s *story) testServerOutage(t *testing.T) {
	s.outage(t, s.killServers, func() { s.startServers(t) })
}

func (s *story) killServers() {
	for _, server := range s.servers {
		server.Kill()
	}
}

func (s *story) startServers(t *testing.T) {
	for _, server := range s.servers {
		server.Start(t)
	}
}

// testNetworkOutage leaves servers and database healthy, and lets the workers back one by one.
func (s *story) testNetworkOutage(t *testing.T) {
	s.outage(t, func() {
		for _, w := range s.workers {
			w.block(t, s.servers[0].host, s.servers[1].host)
		}
	}, func() {
		s.cutOff.unblock(t)
		s.drained.unblock(t)
		s.awaitLeases(t, s.cutOff, s.drained)
		time.Sleep(2 * nodes.WatchPeriod)
		s.killed.unblock(t)
	})
}
