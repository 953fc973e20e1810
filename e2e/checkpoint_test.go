package e2e

import (
	"errors"
	"strings"
	"testing"

	"paddock/api/wire"
	"paddock/e2e/stack"
)

func (w *witness) checkpoint(t *testing.T, name string) string {
	t.Helper()
	return stack.Must(w.tenant.Checkpoint(t.Context(), w.id, wire.CreateCheckpoint{Name: name}))(t).Result.CheckpointID
}

// rollBack checks that the sandbox is as it was after some round, in a new generation.
func (w *witness) rollBack(t *testing.T, checkpoint string, rounds int) {
	t.Helper()
	generation := w.describe(t).Generation
	stack.Must(w.tenant.Rollback(t.Context(), w.id, wire.Rollback{CheckpointID: checkpoint}))(t)
	w.rounds = rounds
	w.expectWhole(t)
	if got := w.describe(t); got.Generation != generation+1 || *got.RecoveredFrom != checkpoint {
		t.Errorf("after a rollback from generation %d it is %+v", generation, got)
	}
}

func TestCheckpointsRollBackAndOutliveTheirSandbox(t *testing.T) {
	t.Parallel()
	w := newWitness(t, stack.Shared(t), wire.CreateSandbox{Subject: "alice"})
	first := w.checkpoint(t, "first")
	w.live(t)
	second := strings.TrimSpace(string(stack.Must(w.tenant.CLI(t, "sandbox", "checkpoint", w.id, "--name", "second").Output())(t)))
	w.live(t)
	if listed := stack.All(t, w.tenant.SandboxCheckpoints(t.Context(), w.id)); len(listed) != 2 || listed[0].ID != second || listed[1].Name != "first" {
		t.Fatalf("the checkpoints are %+v", listed)
	}
	w.rollBack(t, first, 1)
	w.suspend(t)
	w.rollBack(t, second, 2)

	expectNoError(t, w.tenant.DeleteCheckpoint(t.Context(), first))
	_, err := w.tenant.Rollback(t.Context(), w.id, wire.Rollback{CheckpointID: first})
	expectCode(t, err, "checkpoint_not_found")
	w.expectWhole(t)

	stack.Must(w.tenant.Delete(t.Context(), w.id))(t)
	stack.Eventually(t, "the other snapshots are collected", func() error {
		if len(w.query(t, "SELECT id FROM snapshots WHERE tenant_id = $1")) > 1 {
			return errors.New("some are left")
		}
		return nil
	})
	w.uncache(t)
	heir := w.copy(w.tenant.NewSandbox(t, wire.CreateSandbox{CheckpointID: second}))
	heir.expectWhole(t)
	if subject, name := heir.describe(t).Subject, w.tenant.Sh(t, heir.id, "echo $HOSTNAME"); subject != "alice" || name != heir.id {
		t.Errorf("sandbox %s has the subject %q and the host name %q", heir.id, subject, name)
	}
}

func TestRollingCheckpointsLeaveStreamsOpen(t *testing.T) {
	t.Parallel()
	w := newWitness(t, stack.Shared(t), wire.CreateSandbox{})
	echo := newEchoStream(t, w)
	echo.expectEcho(t, []byte("before\n"))
	every := func(seconds int64) {
		stack.Must(w.tenant.Update(t.Context(), w.id, wire.UpdateSandbox{Timing: wire.Timing{CheckpointIntervalSeconds: &seconds}}))(t)
	}
	every(5)
	var taken []wire.Checkpoint
	stack.Eventually(t, "there is a rolling checkpoint", func() error {
		if taken = stack.All(t, w.tenant.SandboxCheckpoints(t.Context(), w.id)); len(taken) == 0 || !taken[0].Rolling {
			return errors.New("there is none")
		}
		return nil
	})
	every(0)
	echo.expectEcho(t, []byte("after\n"))
	w.live(t)
	w.rollBack(t, taken[0].ID, 1)
}
