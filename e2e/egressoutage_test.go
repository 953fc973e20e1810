package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"paddock/api/wire"
	"paddock/e2e/origins"
	"paddock/e2e/stack"
)

// egressSilence is how long the origins must hear nothing from a guest that tries five times a second.
const egressSilence = 2 * time.Second

// ticks are the requests of the probe "ticker" that have arrived.
func (lab *egressLab) ticks() []origins.Request {
	return lab.origins.Requests(func(r origins.Request) bool { return strings.HasPrefix(r.Path, "/tick/") })
}

func (lab *egressLab) awaitTicks(t *testing.T) {
	t.Helper()
	want := len(lab.ticks()) + 3
	stack.Eventually(t, "the guest's requests arrive", func() error {
		if got := len(lab.ticks()); got < want {
			return fmt.Errorf("%d of %d have", got, want)
		}
		return nil
	})
}

func (lab *egressLab) awaitSilence(t *testing.T) {
	t.Helper()
	stack.Eventually(t, "nothing leaves", func() error {
		before := len(lab.ticks())
		if time.Sleep(egressSilence); len(lab.ticks()) > before {
			return errors.New("requests still arrive")
		}
		return nil
	})
}

// testOutages kills the server, and then the worker too, under a guest that keeps
// using the canary. It looks for the canary while the lease runs out.
func (lab *egressLab) testOutages(t *testing.T) {
	g, c := lab.main, lab.cluster
	planted := g.plant(t)
	g.want(t, `cd /tmp; python3 probes.py ticker &>ticks & echo $! >ticker.pid
		(curl -sN https://web.origin.test/events/endless >held; touch held.closed) &>/dev/null &
		until [ -s held -o -e held.closed ]; do sleep 0.1; done; echo held*`, "held")
	lab.awaitTicks(t)
	checkpoint := stack.Must(g.Checkpoint(t.Context(), g.sandbox, wire.CreateCheckpoint{}))(t).Result.CheckpointID
	lab.awaitTicks(t)

	c.Server.Kill()
	lab.awaitTicks(t)
	t.Run("the canary is in no file", func(t *testing.T) { lab.searchFiles(t, planted, checkpoint) })
	lab.awaitSilence(t)
	if reply := (&stack.Tenant{URL: c.WorkerStatusURL}).Do(t, http.MethodGet, "/readyz", ""); reply.Status != http.StatusServiceUnavailable {
		t.Errorf("with no lease, the worker's /readyz gave %d", reply.Status)
	}
	c.Server.Start(t)
	lab.awaitTicks(t)
	g.Close() // its connections were to the server that was killed
	g.want(t, "echo /tmp/held.*; grep -m1 ^403 /tmp/ticks", "/tmp/held.closed 403 .*lost its servers.*")

	c.Server.Kill()
	lab.awaitTicks(t) // which only the worker's spool knows of
	c.Worker.Kill()
	lab.awaitSilence(t)
	beforeRestart := lab.ticks()
	c.Server.Start(t)
	c.Worker.Start(t)
	lab.awaitTicks(t)
	g.Close()
	g.want(t, "kill $(cat /tmp/ticker.pid); grep -m1 ECONNREFUSED /tmp/ticks", "ECONNREFUSED")
	g.wantSent(t, "api", lab.canary)
	g.want(t, "curl -sS --resolve other.origin.test:443:$WEB https://other.origin.test/never", ".* refused .* profile: lab")

	stack.Eventually(t, "every use of the secret is in the log", func() error {
		entries := g.log(t)
		for _, r := range beforeRestart {
			if !slices.ContainsFunc(entries, func(e wire.EgressEntry) bool { return e.Path == r.Path && slices.Contains(e.Secrets, "token") }) {
				return fmt.Errorf("%s is not", r.Path)
			}
		}
		return nil
	})
	t.Run("the canary is in no record", lab.searchRecords)
}
