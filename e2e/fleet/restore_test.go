package fleet

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

func (s *story) testRestore(t *testing.T) {
	s.traveller.suspend(t)
	var snapshot string
	var objects []string
	s.db.scan(t, &snapshot, "SELECT snapshot_id FROM sandboxes WHERE id = $1", s.stored.id)
	s.db.scan(t, &objects, `SELECT array_agg(name) FROM citations c
		WHERE snapshot_id = $1 AND NOT EXISTS (SELECT FROM citations o WHERE o.name = c.name AND o.snapshot_id <> $1)`, snapshot)
	if len(objects) == 0 || len(s.killed.cached(t, snapshot)) == 0 {
		t.Fatal("the snapshot has no object of its own, or its worker has not cached it")
	}
	billed, dump := s.steady.billed(t), s.db.dump(t)

	// What the dump does not know of: a sandbox has woken, one is new, one has a later checkpoint, and one is collected.
	forgetful := *s.traveller
	forgetful.wake(t)
	forgetful.live(t)
	s.openOnly(t, s.cutOff)
	unknown := s.newWitness(t, s.servers[0], wire.CreateSandbox{})
	s.steady.live(t)
	s.steady.checkpoint(t) // which ends a run, so its worker does not report that again
	s.forgiven = time.Since(s.steady.ready) - billed
	point := *stack.Must(s.stored.api.Sandbox(t.Context(), s.stored.id))(t).RecoveredFrom
	s.stored.delete(t)
	must(t, s.stored.api.DeleteCheckpoint(t.Context(), point))
	s.db.await(t, "collection has marked its objects", "SELECT count(*) = cardinality($1::text[]) FROM bucket_objects WHERE name = ANY ($1) AND delete_after IS NOT NULL", objects)
	stack.Eventually(t, "no worker has its snapshot", func() error {
		for _, w := range s.workers {
			if cached := w.cached(t, snapshot); len(cached) > 0 {
				return fmt.Errorf("there is %q", cached)
			}
		}
		return nil
	})

	s.killServers()
	must(t, s.db.server.Stop())
	s.db.create(t)
	s.db.restore(t, dump)
	s.admin(t, "restore", "begin")
	s.startServers(t)
	s.awaitLeases(t, s.workers...)

	s.openOnly(t, s.drained)
	s.stored.wake(t)
	s.steady.expectWhole(t) // it has run throughout
	s.steady.checkpoint(t)
	if _, err := unknown.api.Sandbox(t.Context(), unknown.id); !client.HasCode(err, "sandbox_not_found") {
		t.Errorf("the sandbox from after the dump: %v", err)
	}
	s.cutOff.awaitPaused(t, unknown.id)
	s.killed.awaitPaused(t, s.traveller.id)

	s.admin(t, "restore", "finish")
	s.killed.awaitVMs(t, 0)
	s.traveller.wake(t)
	s.cutOff.awaitVMs(t, 1)
	s.admin(t, "restore", "finish", "--discard-unknown")
	s.cutOff.awaitVMs(t, 0)
	s.expectQuota(t, 3)
}

// awaitPaused reads the worker's own record, since no server knows the VM.
func (w *worker) awaitPaused(t *testing.T, sandbox string) {
	t.Helper()
	stack.Eventually(t, "the worker has paused "+sandbox, func() error {
		var record struct{ Paused bool }
		text := stack.Must(os.ReadFile(filepath.Join(w.data, "sandboxes", sandbox+".json")))(t)
		if must(t, json.Unmarshal(text, &record)); !record.Paused {
			return fmt.Errorf("its record is %s", text)
		}
		return nil
	})
}
