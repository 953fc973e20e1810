package fleet

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/vm/vmtest"
)

const checkout = "../.."

// released returns a folder with the programs of the last release, which it builds unless the checkout's bin has them.
func released(t *testing.T) string {
	commit := strings.TrimSpace(string(stack.Must(os.ReadFile(filepath.Join(checkout, ".ci/released/commit")))(t)))
	bin := stack.Must(filepath.Abs(filepath.Join(checkout, "bin", "released-"+commit)))(t)
	if _, err := os.Stat(bin); err == nil {
		return bin
	}
	if err := exec.Command("git", "-C", checkout, "cat-file", "-e", commit).Run(); err != nil {
		t.Skipf("this checkout lacks the released commit %s; `git fetch --unshallow` gets it", commit)
	}
	source := t.TempDir()
	unpack := exec.Command("tar", "-x", "-C", source)
	unpack.Stdin = bytes.NewReader(output(t, exec.Command("git", "-C", checkout, "archive", commit)))
	output(t, unpack)
	build := exec.Command("go", "build", "-C", source, "-buildvcs=false", "-o", bin+".new/", "./cmd/paddock", "./cmd/paddock-guest")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output(t, build)
	must(t, os.Rename(bin+".new", bin))
	return bin
}

// upgrade is a server and a worker of the last release, with sandboxes in every state.
type upgrade struct {
	*rig
	server *server
	worker *worker

	running, paused *witness
	sleepers        [2]*witness // one for the old worker to wake, and one for the new
	checkpoint      string
	atCheckpoint    witness
}

func TestAnUpgradeFromTheLastReleaseLosesNoSandbox(t *testing.T) {
	if !vmtest.Long() {
		t.Skip("it builds the last release; set PADDOCK_TEST_LONG=1")
	}
	u := &upgrade{rig: newRig(t, released(t))}
	// A worker makes its images before it looks for a token, and only out here can it fetch what they need.
	said, _ := u.command(t, "worker", "--data", t.TempDir(), "--listen", "127.0.0.1:0", "--driver", "qemu", "--allow-emulation").CombinedOutput()
	if !bytes.Contains(said, []byte("has not joined yet")) {
		t.Fatalf("the released worker says: %s", said)
	}
	u.server = u.addServer(t)
	u.server.Start(t)
	u.worker = u.addWorker(t)
	step(t, "the release makes sandboxes", u.populate)

	u.bin = vmtest.Bin(t)
	u.server.Stop(t)
	u.server.Start(t, "--sandbox-domain", stack.SandboxDomain)
	step(t, "the new server has the old worker", func(t *testing.T) { u.exercise(t, u.sleepers[0]) })

	vmm := stack.FindVM(t, u.worker.data, u.running.id)
	u.worker.Stop(t)
	restarting := time.Now()
	u.worker.Start(t)
	step(t, "the new worker has the old VMs", func(t *testing.T) {
		u.exercise(t, u.sleepers[1])
		if now := stack.FindVM(t, u.worker.data, u.running.id); now != vmm {
			t.Errorf("the VM was %v, and is %v", vmm, now)
		}
		u.running.expectHistoryEnds(t, "running (create)")
		u.paused.expect(t, wire.Paused, 1, "")
		u.paused.wake(t)
		if billed := u.running.awaitBilled(t, time.Since(restarting)); billed > time.Since(u.running.asked) {
			t.Errorf("it is billed %s", billed)
		}
	})
	step(t, "an old checkpoint is still of use", func(t *testing.T) {
		stack.Must(u.server.api.Rollback(t.Context(), u.running.id, wire.Rollback{CheckpointID: u.checkpoint}))(t)
		u.atCheckpoint.expectWhole(t)
		booted := u.server.api.NewSandbox(t, wire.CreateSandbox{CheckpointID: u.checkpoint, FromDisk: true})
		if disk := u.server.api.Sh(t, booted, "cat rounds"); disk+"\n" != u.atCheckpoint.diary() {
			t.Errorf("its disk says %q", disk)
		}
		for _, sandbox := range stack.All(t, u.server.api.Sandboxes(t.Context(), client.SandboxFilter{})) {
			stack.Must(u.server.api.Delete(t.Context(), sandbox.ID))(t)
		}
		u.awaitEmpty(t)
	})
}

func (u *upgrade) populate(t *testing.T) {
	u.running = u.newWitness(t, u.server, wire.CreateSandbox{EgressChoice: u.origin.rules()})
	u.running.start(t, u.origin.ticker())
	u.running.serveSite(t)
	u.origin.awaitTick(t, u.worker)
	u.checkpoint, u.atCheckpoint = u.running.checkpoint(t), *u.running
	u.paused = u.newWitness(t, u.server, wire.CreateSandbox{})
	stack.Must(u.server.api.Pause(t.Context(), u.paused.id))(t)
	for i := range u.sleepers {
		u.sleepers[i] = u.newWitness(t, u.server, wire.CreateSandbox{})
		u.sleepers[i].suspend(t)
	}
}

// exercise uses the sandboxes that the release made, with its agent in them, and a new one.
func (u *upgrade) exercise(t *testing.T, sleeper *witness) {
	u.awaitLeases(t, u.worker)
	u.expectCondition(t, u.worker, "ready")
	u.expectQuota(t, 2)
	u.origin.awaitTick(t, u.worker)
	u.running.live(t)
	u.running.expectWhole(t)
	u.running.expectSite(t, u.server, u.running.link(t))
	if file := stack.Must(u.server.api.Files(u.running.id, "").Stat(t.Context(), "rounds"))(t); file.Size != int64(len(u.running.diary())) {
		t.Errorf("the file is %+v", file)
	}

	// So that the wake reads what the release stored.
	var snapshot string
	u.db.scan(t, &snapshot, "SELECT snapshot_id FROM sandboxes WHERE id = $1", sleeper.id)
	cached := u.worker.cached(t, snapshot)
	if len(cached) == 0 {
		t.Fatal("the worker has not cached the snapshot that it took")
	}
	must(t, os.RemoveAll(cached[0]))
	sleeper.wake(t)
	sleeper.live(t)
	child := *sleeper
	child.id = stack.Must(sleeper.api.Fork(t.Context(), sleeper.id, wire.Fork{}))(t).Result.SandboxIDs[0]
	child.expectWhole(t)
	child.delete(t)
	sleeper.suspend(t)
	sleeper.wake(t)
	sleeper.expect(t, wire.Running, 1, "")
	sleeper.suspend(t)

	fresh := u.newWitness(t, u.server, wire.CreateSandbox{})
	fresh.expectWhole(t)
	fresh.delete(t)
}
