package e2e

import (
	"bytes"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"testing"
	"time"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

func TestTenGenerationsOfSuspendAndWake(t *testing.T) {
	t.Parallel()
	w := newWitness(t, stack.Shared(t), wire.CreateSandbox{})
	for generation := range 10 {
		w.live(t)
		w.suspend(t)
		if generation%3 == 2 { // the next stands on one that came from the bucket
			w.uncache(t)
		}
		w.wake(t)
	}
	dropCaches := wire.Exec{Command: "sync && echo 1 > /proc/sys/vm/drop_caches", User: "root"}
	if result := stack.Must(w.tenant.Exec(t.Context(), w.id, dropCaches))(t); result.ExitCode != 0 {
		t.Fatal(result.Stderr)
	}
	w.expectWhole(t)
	if generation := w.describe(t).Generation; generation != 1 {
		t.Errorf("it has lost nothing, but is of generation %d", generation)
	}
}

// stillTime is how long a guest stands still before its clock is checked.
const stillTime = 2500 * time.Millisecond

func expectClockIsRight(t *testing.T, w *witness) {
	t.Helper()
	before := time.Now()
	guest := time.UnixMicro(stack.Must(strconv.ParseInt(w.tenant.Sh(t, w.id, "echo ${EPOCHREALTIME/./}"), 10, 64))(t))
	if guest.Before(before.Add(-time.Second)) || guest.After(time.Now().Add(time.Second)) {
		t.Errorf("at %s the guest's clock said %s", before, guest)
	}
}

func TestPauseAndSuspendStopASandboxUntilAWake(t *testing.T) {
	t.Parallel()
	w := newWitness(t, stack.Shared(t), wire.CreateSandbox{})
	for _, c := range []struct {
		verb  string
		state wire.SandboxState
	}{{"pause", wire.Paused}, {"suspend", wire.Suspended}} {
		deadline := *w.describe(t).Deadline
		vmm := stack.FindVM(t, w.cluster.WorkerData, w.id).PID
		stack.Must(w.tenant.CLI(t, "sandbox", c.verb, w.id).Output())(t)
		if stack.Alive(vmm) != (c.state == wire.Paused) {
			t.Errorf("after a %s, the VMM being alive is %v", c.verb, stack.Alive(vmm))
		}
		if listed := stack.All(t, w.tenant.Sandboxes(t.Context(), client.SandboxFilter{})); len(listed) != 1 || listed[0].State != c.state {
			t.Errorf("after a %s the API lists %+v", c.verb, listed)
		}
		if table := string(stack.Must(w.tenant.CLI(t, "sandbox", "ls").Output())(t)); !strings.Contains(table, w.id) || !strings.Contains(table, string(c.state)) {
			t.Errorf("after a %s the CLI lists:\n%s", c.verb, table)
		}
		_, err := w.tenant.Exec(t.Context(), w.id, wire.Exec{Command: "true"})
		expectCode(t, err, "sandbox_"+string(c.state))

		time.Sleep(stillTime)
		stack.Must(w.tenant.CLI(t, "sandbox", "wake", w.id).Output())(t)
		expectClockIsRight(t, w)
		w.expectWhole(t)
		if now := *w.describe(t).Deadline; now.Sub(deadline) < stillTime {
			t.Errorf("a wake moved the deadline from %s to %s", deadline, now)
		}
	}
}

func TestAWakeThatMeetsASuspendWaitsForIt(t *testing.T) {
	t.Parallel()
	w := newWitness(t, stack.Shared(t), wire.CreateSandbox{Timing: wire.Timing{AutoWake: new(true)}})
	w.begin(t, "suspend", "")
	w.wake(t)
	w.expectHistoryEnds(t, "suspended (suspend), running (wake)")

	w.begin(t, "suspend", "")
	w.expectWhole(t)
	w.expectHistoryEnds(t, "suspended (suspend), running (auto_wake)")

	stack.Must(w.tenant.Pause(t.Context(), w.id))(t)
	stack.Must(w.tenant.Files(w.id, "").Stat(t.Context(), "changed"))(t)
	w.expectHistoryEnds(t, "paused (pause), running (auto_wake)")
}

func TestTimersSuspendWakeAndDelete(t *testing.T) {
	t.Parallel()
	w := newWitness(t, stack.Shared(t), wire.CreateSandbox{Timing: wire.Timing{OnTimeout: new("suspend")}})
	update := func(change wire.UpdateSandbox) { stack.Must(w.tenant.Update(t.Context(), w.id, change))(t) }
	update(wire.UpdateSandbox{Timing: wire.Timing{TimeoutSeconds: new(int64(1))}})
	w.tenant.AwaitState(t, w.id, wire.Suspended)

	morning := time.Now().Add(2 * time.Second)
	update(wire.UpdateSandbox{WakeAt: wire.OptionalTime{Set: true, Time: &morning}, Timing: wire.Timing{TimeoutSeconds: new(int64(3600))}})
	if woken := w.tenant.AwaitState(t, w.id, wire.Running); time.Now().Before(morning) || woken.WakeAt != nil {
		t.Errorf("it runs before its wake_at, or still has one: %+v", woken)
	}
	w.expectWhole(t)

	update(wire.UpdateSandbox{Timing: wire.Timing{RetentionSeconds: new(int64(1))}})
	w.suspend(t)
	w.tenant.AwaitState(t, w.id, wire.Deleted)
	w.expectHistoryEnds(t, "suspended (timeout), running (wake_at), suspended (suspend), deleted (retention)")
}

func TestRunningWorkIsNotIdle(t *testing.T) {
	t.Parallel()
	w := newWitness(t, stack.Shared(t), wire.CreateSandbox{Timing: wire.Timing{OnTimeout: new("suspend")}})
	work := stack.Must(w.tenant.Start(t.Context(), w.id, wire.StartProcess{Argv: []string{"cat"}, OpenStdin: true}))(t)
	stack.Must(w.tenant.Update(t.Context(), w.id, wire.UpdateSandbox{Timing: wire.Timing{IdleTimeoutSeconds: new(int64(1))}}))(t)
	since := time.Now()
	stack.Eventually(t, "the idle timer has fired twice", func() error {
		const query = "SELECT count(*) FROM sandboxes WHERE id = $1 AND (state <> 'running' OR (schedule->>'active_at')::timestamptz > $2)"
		if w.cluster.Count(t, query, w.id, since.Add(2*time.Second)) == 0 {
			return fmt.Errorf("not since %s", since)
		}
		return nil
	})
	w.expectHistoryEnds(t, "running (create)")
	expectNoError(t, w.tenant.Input(t.Context(), w.id, work.ID, wire.Input{Close: true}))
	w.tenant.AwaitState(t, w.id, wire.Suspended)
	w.expectHistoryEnds(t, "suspended (idle)")
}

// echoStream is a process that repeats its input, with one reader attached.
type echoStream struct {
	*witness
	process string
	after   string // the ID of the last event
	next    func() (client.ProcessEvent, error, bool)
	detach  func()
}

func newEchoStream(t *testing.T, w *witness) *echoStream {
	t.Helper()
	started := stack.Must(w.tenant.Start(t.Context(), w.id, wire.StartProcess{Argv: []string{"cat"}, OpenStdin: true}))(t)
	s := &echoStream{witness: w, process: started.ID}
	s.attach(t)
	return s
}

// attach does not reconnect by itself, since the tenant's client does not retry.
func (s *echoStream) attach(t *testing.T) {
	s.next, s.detach = iter.Pull2(s.tenant.ProcessEvents(t.Context(), s.id, s.process, s.after))
	t.Cleanup(s.detach)
}

func (s *echoStream) expectEcho(t *testing.T, data []byte) {
	t.Helper()
	const piece = 256 << 10
	for ; len(data) > 0; data = data[min(piece, len(data)):] {
		sent := data[:min(piece, len(data))]
		expectNoError(t, s.tenant.Input(t.Context(), s.id, s.process, wire.Input{Data: sent}))
		var echoed []byte
		for len(echoed) < len(sent) {
			event, err, open := s.next()
			if err != nil || !open || event.Stdout == nil {
				t.Fatalf("after %d bytes of %d the stream gave %+v, %v", len(echoed), len(sent), event, err)
			}
			echoed, s.after = append(echoed, event.Stdout...), event.ID
		}
		if !bytes.Equal(echoed, sent) {
			t.Fatalf("%d bytes came back changed", len(sent))
		}
	}
}

func TestStreamsCarryOnAfterAWake(t *testing.T) {
	t.Parallel()
	w := newWitness(t, stack.Shared(t), wire.CreateSandbox{})
	echo := newEchoStream(t, w)
	echo.expectEcho(t, []byte("before\n"))
	w.suspend(t) // with the reader attached
	echo.detach()
	w.wake(t)
	echo.attach(t)
	var numbered []byte
	for i := 0; len(numbered) < 1<<20; i++ {
		numbered = fmt.Appendf(numbered, "%07d\n", i)
	}
	for _, data := range [][]byte{numbered[:8<<10], numbered, []byte("one line\n")} {
		echo.expectEcho(t, data)
	}
}
