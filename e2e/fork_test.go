package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

func (w *witness) fork(t *testing.T, count int) (children []*witness) {
	t.Helper()
	for _, child := range stack.Must(w.tenant.Fork(t.Context(), w.id, wire.Fork{Count: &count}))(t).Result.SandboxIDs {
		children = append(children, w.copy(child))
	}
	if len(children) != count {
		t.Fatalf("a fork of %d made %d", count, len(children))
	}
	return children
}

func TestAForkOfEightSharesMemoryButNoIdentity(t *testing.T) {
	t.Parallel()
	parent := newWitness(t, stack.Shared(t), wire.CreateSandbox{Subject: "alice", Labels: map[string]string{"job": "7"}, Env: map[string]string{"MOOD": "calm"}})
	echo := newEchoStream(t, parent)
	echo.expectEcho(t, []byte("before\n"))
	children := parent.fork(t, 8)
	echo.expectEcho(t, []byte("after\n"))

	seen, want := map[string]bool{}, parent.describe(t)
	parents := stack.Must(parent.tenant.Start(t.Context(), parent.id, wire.StartProcess{Argv: []string{"echo", "mine"}}))(t)
	for _, w := range append(children, parent) {
		facts := strings.Fields(w.tenant.Sh(t, w.id, `echo $MOOD $HOSTNAME $SRANDOM$SRANDOM; read -r uuid < /proc/sys/kernel/random/uuid; echo $uuid`))
		if len(facts) != 4 || facts[0] != "calm" || facts[1] != w.id {
			t.Fatalf("sandbox %s has the variable, name, random number and UUID %q", w.id, facts)
		}
		own := stack.Must(w.tenant.Start(t.Context(), w.id, wire.StartProcess{Argv: []string{"true"}}))(t)
		for _, fact := range append(facts[1:], own.Token) {
			if seen[fact] {
				t.Errorf("two sandboxes have %s", fact)
			}
			seen[fact] = true
		}
		w.expectWhole(t)
	}
	for _, w := range children {
		got := w.describe(t)
		if got.Subject != "alice" || !maps.Equal(got.Labels, want.Labels) || !got.Deadline.Equal(*want.Deadline) || *got.ParentID != parent.id {
			t.Errorf("the parent is %+v, and a child %+v", want, got)
		}
	}

	// A child has the parent's processes under the same IDs, which the parent's token does not open.
	child := parent.fork(t, 1)[0]
	for w, wantOpen := range map[*witness]bool{parent: true, child: false} {
		reply := w.tenant.As(parents.Token).Do(t, http.MethodGet, "/v1/sandboxes/"+w.id+"/processes/"+parents.ID+"/events", "")
		if (reply.Status == http.StatusOK) != wantOpen {
			t.Errorf("the parent's token got %d from %s, whose parent is %s", reply.Status, w.id, parent.id)
		}
	}
	inherited := &echoStream{witness: child, process: echo.process, after: echo.after}
	inherited.attach(t)
	inherited.expectEcho(t, []byte("child\n"))
	echo.expectEcho(t, []byte("parent\n"))

	// They go their own ways, also through a snapshot once the parent is gone.
	children[0].live(t)
	children[1].expectWhole(t)
	parent.expectWhole(t)
	stack.Must(parent.tenant.Delete(t.Context(), parent.id))(t)
	children[0].suspend(t)
	children[0].uncache(t)
	children[0].wake(t)
}

func TestASleepingSandboxForksAndSleepsOn(t *testing.T) {
	t.Parallel()
	parent := newWitness(t, stack.Shared(t), wire.CreateSandbox{})
	stack.Must(parent.tenant.Pause(t.Context(), parent.id))(t)
	children := parent.fork(t, 2)
	parent.expectState(t, wire.Paused)
	parent.suspend(t)
	parent.uncache(t)
	children = append(children, parent.fork(t, 2)...)
	parent.expectState(t, wire.Suspended)
	for _, child := range children {
		expectClockIsRight(t, child)
		child.live(t)
		child.expectWhole(t)
	}
	parent.wake(t)
}

func TestDeleteDuringATransitionLeavesNothing(t *testing.T) {
	t.Parallel()
	cluster := stack.Shared(t)
	tenant := cluster.Tenant(t)
	for _, verb := range []string{"create", "suspend", "wake", "fork"} {
		op := beginOperation(t, tenant, "/v1/sandboxes", "{}")
		w := &witness{cluster: cluster, tenant: tenant, id: *op.SandboxID}
		switch verb {
		case "suspend":
			op = w.begin(t, verb, "")
		case "wake":
			w.suspend(t)
			w.uncache(t)
			op = w.begin(t, verb, "")
		case "fork":
			op = w.begin(t, verb, `{"count":3}`)
		}
		for range 2 {
			stack.Must(tenant.Delete(t.Context(), w.id))(t)
		}
		w.expectState(t, wire.Deleted)
		if ended, err := tenant.Wait(t.Context(), op.ID); err != nil {
			expectCode(t, err, "preempted")
		} else { // it was quicker than the delete
			for _, child := range ended.Result.SandboxIDs {
				stack.Must(tenant.Delete(t.Context(), child))(t)
			}
		}
	}
	if left := stack.All(t, tenant.Sandboxes(t.Context(), client.SandboxFilter{})); len(left) > 0 {
		t.Errorf("these are left: %+v", left)
	}
	stack.Eventually(t, "no room is held and no VM is left", func() error {
		if held := cluster.Count(t, "SELECT count(*) FROM sandboxes WHERE tenant_id = $1 AND node_id IS NOT NULL", tenant.ID); held > 0 {
			return fmt.Errorf("%d hold room", held)
		}
		return nil
	})
	for _, deleted := range stack.All(t, tenant.Sandboxes(t.Context(), client.SandboxFilter{State: wire.Deleted})) {
		if record := readWorkerRecord(t, cluster, deleted.ID); record.Machine != "" {
			t.Errorf("sandbox %s still has the VM %s", deleted.ID, record.Machine)
		}
	}
}

// workerRecord is part of what a worker keeps on disk about a sandbox.
type workerRecord struct {
	Seq     int64
	Machine string
	Paused  bool
}

func readWorkerRecord(t *testing.T, cluster *stack.Cluster, sandbox string) (record workerRecord) {
	t.Helper()
	expectNoError(t, json.Unmarshal(stack.Must(os.ReadFile(filepath.Join(cluster.WorkerData, "sandboxes", sandbox+".json")))(t), &record))
	return record
}
