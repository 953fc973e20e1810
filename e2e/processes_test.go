package e2e

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

// This is not parallel, since it needs the pool to itself.
func TestNewSandboxesHaveTheirOwnClockNameAndEntropy(t *testing.T) {
	cluster := stack.Shared(t)
	owner := cluster.Tenant(t)
	awaitFullPool(t, cluster)
	time.Sleep(2 * time.Second) // so that the template's clock is well behind
	operations := make([]wire.Operation, 3)
	var group errgroup.Group
	for i := range operations {
		group.Go(func() (err error) {
			operations[i], err = owner.Create(t.Context(), wire.CreateSandbox{})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	random, origins := map[string]bool{}, map[bool]bool{}
	for _, op := range operations {
		before := time.Now()
		got := strings.Fields(owner.Sh(t, *op.SandboxID, `read uuid </proc/sys/kernel/random/uuid
			echo ${EPOCHREALTIME/./} $HOSTNAME $(</etc/hostname) $uuid $(head -c 18 /dev/urandom | base64)`))
		clock := time.UnixMicro(stack.Must(strconv.ParseInt(got[0], 10, 64))(t))
		if clock.Before(before.Add(-time.Second)) || clock.After(time.Now().Add(time.Second)) || got[1] != *op.SandboxID || got[2] != got[1] {
			t.Errorf("at %v, sandbox %s (%+v) has the clock %v and the names %v", before, *op.SandboxID, op.Result, clock, got[1:3])
		}
		random[got[3]], random[got[4]], origins[op.Result.FromPool] = true, true, true
	}
	if len(random) != 2*len(operations) || len(origins) != 2 {
		t.Errorf("the random values are %v, and from_pool was %v", random, origins)
	}
}

func TestProcessesThroughTheAPI(t *testing.T) {
	t.Parallel()
	owner := stack.Shared(t).Tenant(t)
	sandbox := owner.NewSandbox(t, wire.CreateSandbox{})
	for name, test := range map[string]func(*testing.T, *stack.Tenant, string){
		"a cut client loses nothing": testCutClient, "no reader leaves a gap": testOutputGap, "a background child": testBackgroundChild,
		"a kill takes the tree": testTreeKill, "a death is explained": testExplainedDeath,
	} {
		t.Run(name, func(t *testing.T) { test(t, owner, sandbox) })
	}
}

func numberedLines(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}

func testCutClient(t *testing.T, owner *stack.Tenant, sandbox string) {
	process := stack.Must(owner.Start(t.Context(), sandbox, wire.StartProcess{Command: "seq 100000"}))(t).ID
	want := numberedLines(100_000)
	var got []byte
	var last client.ProcessEvent
	for _, cutAt := range []int{len(want) / 5, len(want) / 2, len(want) + 1} {
		if last.Exit != nil {
			t.Fatal("the output ended before the client was cut twice")
		}
		for event, err := range owner.ProcessEvents(t.Context(), sandbox, process, last.ID) {
			last = stack.Must(event, err)(t)
			if got = append(got, event.Stdout...); len(got) >= cutAt {
				break
			}
		}
	}
	if string(got) != want || last.Exit == nil || last.Exit.ExitCode != 0 {
		t.Errorf("got %d bytes, which are not the %d that were printed, and then %+v", len(got), len(want), last.Exit)
	}
}

func testOutputGap(t *testing.T, owner *stack.Tenant, sandbox string) {
	process := stack.Must(owner.Start(t.Context(), sandbox, wire.StartProcess{Command: "seq 300000"}))(t).ID
	stack.Eventually(t, "the process has ended", func() error {
		if stack.Must(owner.Process(t.Context(), sandbox, process))(t).Exit == nil {
			return errors.New("it runs")
		}
		return nil
	})
	events := stack.All(t, owner.ProcessEvents(t.Context(), sandbox, process, ""))
	var got []byte
	for _, event := range events {
		got = append(got, event.Stdout...)
	}
	if want, gap := numberedLines(300_000), events[0].Gap; gap == 0 || string(got) != want[gap:] {
		t.Errorf("of %d bytes, got a gap of %d and then %d", len(want), gap, len(got))
	}
	if result := stack.Must(owner.Exec(t.Context(), sandbox, wire.Exec{Command: "seq 300000"}))(t); !result.Truncated || result.Stdout != numberedLines(300_000)[:1<<20] {
		t.Errorf("a command kept %d bytes, and truncated is %t", len(result.Stdout), result.Truncated)
	}
}

func testBackgroundChild(t *testing.T, owner *stack.Tenant, sandbox string) {
	owner.Sh(t, sandbox, "kill "+owner.Sh(t, sandbox, "sleep 3000 & echo $!"))
}

func testTreeKill(t *testing.T, owner *stack.Tenant, sandbox string) {
	const (
		tree = `setsid python3 -ISc 'import _socket, time; s = _socket.socket(); s.bind(("", 8123)); s.listen(); print("up", flush=True); time.sleep(3000)' &
			sleep 3000`
		leftovers = `pgrep -x 'python3|sleep'; ss -Hltn sport 8123`
	)
	process := stack.Must(owner.Start(t.Context(), sandbox, wire.StartProcess{Command: tree}))(t).ID
	feed := openEventFeed(t, owner.Client, sandbox, process).until("up\n")
	if got := owner.Sh(t, sandbox, leftovers); !strings.Contains(got, ":8123") {
		t.Fatalf("the tree shows as %q", got)
	}
	if err := owner.Kill(t.Context(), sandbox, process); err != nil {
		t.Fatal(err)
	}
	if event, err, _ := feed.next(); event.Exit == nil || event.Exit.Reason != "killed" || owner.Sh(t, sandbox, leftovers) != "" {
		t.Errorf("a kill left something, or gave %+v, %v", event, err)
	}
	result := stack.Must(owner.Exec(t.Context(), sandbox, wire.Exec{Command: tree, TimeoutSeconds: new(int64(2))}))(t)
	if result.Reason != "timeout" || owner.Sh(t, sandbox, leftovers) != "" {
		t.Errorf("a timeout left something, or gave %+v", result)
	}
}

func testExplainedDeath(t *testing.T, owner *stack.Tenant, sandbox string) {
	for reason, command := range map[string]string{
		"out_of_memory": `python3 -ISc 'b = [b"x" * (16 << 20) for _ in range(48)]'`,
		"disk_full":     `fallocate -l $(($(df -B1 --output=avail . | tail -1) - (8 << 20))) full.most; cat /dev/zero >full.rest`,
		"process_limit": `:(){ :|:& };:`,
	} {
		if result := stack.Must(owner.Exec(t.Context(), sandbox, wire.Exec{Command: command}))(t); result.Reason != reason {
			t.Errorf("%s ended with %+v: %.300s", command, result.Exit, result.Stderr)
		}
		owner.Sh(t, sandbox, "rm -f full.*")
	}
}
