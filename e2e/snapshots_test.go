package e2e

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"paddock/api/wire"
	"paddock/e2e/stack"
)

func TestADamagedSnapshotFailsItsWakeAndStaysSuspended(t *testing.T) {
	t.Parallel()
	w := newWitness(t, stack.Shared(t), wire.CreateSandbox{})
	w.suspend(t)
	w.uncache(t)
	for _, kind := range []string{"pack", "manifest"} {
		file := w.stored(t, kind)[0]
		whole := stack.Must(os.ReadFile(file))(t)
		expectNoError(t, os.Remove(file))
		w.expectWakeFails(t, "snapshot_missing", kind)

		damaged := slices.Clone(whole)
		damaged[len(damaged)/2] ^= 1
		expectNoError(t, os.WriteFile(file, damaged, 0o600))
		w.expectWakeFails(t, "snapshot_corrupt", kind)
		expectNoError(t, os.WriteFile(file, whole, 0o600))
	}
	w.wake(t)
}

func TestAnIncompatibleSnapshotBootsFromItsDiskOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	w := newWitness(t, stack.Shared(t), wire.CreateSandbox{Timing: wire.Timing{AutoWake: new(true)}})
	w.suspend(t)
	stack.Must(w.cluster.DB.Exec(t.Context(), "UPDATE snapshots SET compat = 'another VMM' WHERE tenant_id = $1", w.tenant.ID))(t)
	w.expectWakeFails(t, "snapshot_incompatible", "from_disk")
	_, err := w.tenant.Exec(t.Context(), w.id, wire.Exec{Command: "true"})
	expectCode(t, err, "snapshot_incompatible")

	stack.Must(w.tenant.Wake(t.Context(), w.id, wire.Wake{FromDisk: true}))(t)
	w.expectDisk(t)
	shells := w.tenant.Sh(t, w.id, `n=0; for file in /proc/[0-9]*/comm; do read -r name < $file; [ "$name" = bash ] && n=$((n+1)); done; echo $n`)
	if generation := w.describe(t).Generation; generation != 2 || shells != "1" {
		t.Errorf("after a boot it is of generation %d, and has %s shells", generation, shells)
	}
}

func TestErasingASubjectEmptiesTheBucketAndTheCache(t *testing.T) {
	t.Parallel()
	w := newWitness(t, stack.Shared(t), wire.CreateSandbox{Subject: "alice", Labels: map[string]string{"name": "Alice"}})
	checkpoint := w.checkpoint(t, "")
	child := w.fork(t, 1)[0]
	w.suspend(t)
	traces := slices.Concat(w.stored(t, ""), w.cached(t))
	bystander := w.copy(w.tenant.NewSandbox(t, wire.CreateSandbox{Subject: "bob"}))
	w.tenant.Sh(t, bystander.id, "echo mine > note")
	bystander.suspend(t)

	op := stack.Must(w.tenant.EraseSubject(t.Context(), "alice"))(t)
	if by := op.Result.ErasedBy; by == nil || by.Sub(*op.EndedAt) < time.Second {
		t.Errorf("with a backup window of 1 s, the bytes are said to be gone by %v", by)
	}
	for _, erased := range []*witness{w, child} {
		if got := erased.describe(t); got.State != wire.Deleted || *got.EndReason != "erased" || len(got.Labels) > 0 {
			t.Errorf("after the erasure: %+v", got)
		}
	}
	_, err := w.tenant.GetCheckpoint(t.Context(), checkpoint)
	expectCode(t, err, "checkpoint_not_found")
	stack.Eventually(t, "the subject's bytes are gone", func() error {
		for _, path := range traces {
			if _, err := os.Stat(path); err == nil {
				return fmt.Errorf("%s is left", path)
			}
		}
		return nil
	})

	bystander.uncache(t)
	stack.Must(w.tenant.Wake(t.Context(), bystander.id, wire.Wake{}))(t)
	if note := w.tenant.Sh(t, bystander.id, "cat note"); note != "mine" {
		t.Errorf("another subject's file holds %q", note)
	}
}
