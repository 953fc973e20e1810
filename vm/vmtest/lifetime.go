package vmtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"paddock/vm"
	"paddock/vm/guestpb"
)

func testAdoption(r *rig) {
	running, paused, dead := r.start("a-running", r.template), r.start("b-paused", r.template), r.restore("c-dead", r.template)
	Run(r.T, running, "echo kept >/dev/shm/note")
	r.snapshot(paused, "before", false)
	r.must(r.host.Close())
	_, err := running.State(r.ctx)
	r.wantError(err, vm.ErrNotRunning)
	r.must(syscall.Kill(r.vmm(dead), syscall.SIGKILL))
	r.must(r.driver.spec(dead.ID()).Cgroup.WaitEmpty(r.ctx))

	machines := r.reopen()
	if len(machines) != 2 || machines[0].ID() != running.ID() || machines[1].ID() != paused.ID() || machines[0].Size() != Small {
		r.Fatalf("adopted %v", machines)
	}
	r.wantGone(r.driver.spec(dead.ID()))
	running, paused = machines[0], machines[1]
	r.wantState(running, vm.Running)
	r.wantOutput(running, "echo $(</dev/shm/note)", "kept")
	r.wantOutput(r.start("child", r.snapshot(running, "of running", true)), "echo $(</dev/shm/note)", "kept")
	r.wantState(paused, vm.Paused)
	r.snapshot(paused, "of paused", false)
	r.wantState(paused, vm.Paused)
	r.must(paused.Resume(r.ctx))
	r.wantOutput(paused, "echo $HOSTNAME", paused.ID())

	r.must(syscall.Kill(r.vmm(running), syscall.SIGKILL))
	r.wantError(running.Wait(r.ctx), vm.ErrNotRunning)
	for _, m := range machines {
		r.must(r.host.Destroy(r.ctx, m.ID()))
		r.wantGone(r.driver.spec(m.ID()))
	}
}

func testAdoptionInSnapshot(r *rig) {
	m := r.start("a", r.template)
	Run(r.T, m, "echo kept >/dev/shm/note")
	closed := make(chan error)
	r.driver.afterSnapshot = func(ctx context.Context) error {
		go func() { closed <- r.host.Close() }()
		<-ctx.Done()
		return ctx.Err()
	}
	_, err := m.Snapshot(r.ctx, filepath.Join(r.config.Dir, "cut"), false)
	r.wantError(err, vm.ErrNotRunning)
	r.must(<-closed)
	r.driver.afterSnapshot = nil

	machines := r.reopen()
	if len(machines) != 1 {
		r.Fatalf("adopted %v", machines)
	}
	r.wantState(machines[0], vm.Running)
	r.wantOutput(r.start("b", r.snapshot(machines[0], "whole", true)), "echo $(</dev/shm/note)", "kept")
}

func testDeath(r *rig) {
	m := r.start("a", r.template)
	stream, err := m.Agent().Run(r.ctx, &guestpb.StartRequest{Id: "sleep", Command: "sleep 1000"})
	r.must(err)
	defer stream.Close()
	if !stream.Receive() {
		r.Fatal(stream.Err())
	}
	r.must(syscall.Kill(r.vmm(m), syscall.SIGKILL))
	death := m.Wait(r.ctx)
	r.wantError(death, vm.ErrNotRunning)
	if !strings.Contains(death.Error(), "killed") || errors.Is(death, vm.ErrOutOfMemory) || errors.Is(death, vm.ErrGuestPanic) {
		r.Errorf("a kill was reported as: %v", death)
	}
	for stream.Receive() {
		r.Log(stream.Msg())
	}
	if stream.Err() == nil || r.ctx.Err() != nil {
		r.Errorf("the open stream ended with %v", stream.Err())
	}
	r.wantError(m.Resume(r.ctx), vm.ErrNotRunning)
	_, err = m.Dial(r.ctx, guestpb.AgentPort)
	r.wantError(err, vm.ErrNotRunning)
}

func testPanic(r *rig) {
	m := r.start("a", r.template)
	// More is printed first than is kept. The call may not be answered.
	_, _ = m.Agent().Start(r.ctx, &guestpb.StartRequest{Id: "crash", User: "root",
		Command: `printf '%040000d\e[2J\n' 0 >/dev/console; echo c >/proc/sysrq-trigger`})
	death := m.Wait(r.ctx)
	r.wantError(death, vm.ErrGuestPanic)
	exit, _ := errors.AsType[*vm.ExitError](death)
	if !strings.Contains(death.Error(), "sysrq triggered crash") || len(exit.Console) >= 40000 || strings.Contains(exit.Console, "\x1b") {
		r.Errorf("a panic was reported, with %d bytes of console, as: %v", len(exit.Console), death)
	}
}

func testDestroy(r *rig) {
	for _, m := range []*vm.Machine{r.start("running", r.template), r.restore("paused", r.template), r.restore("frozen", r.template)} {
		spec := r.driver.spec(m.ID())
		pids, err := spec.Cgroup.PIDs()
		r.must(err)
		if m.ID() == "frozen" {
			r.must(syscall.Kill(r.vmm(m), syscall.SIGSTOP))
		}
		r.must(r.host.Destroy(r.ctx, m.ID()))
		r.must(r.host.Destroy(r.ctx, m.ID()))
		r.wantError(m.Wait(r.ctx), vm.ErrNotRunning)
		r.wantGone(spec)
		r.eventually("the processes are reaped", func() bool {
			return !slices.ContainsFunc(pids, func(pid int) bool { return syscall.Kill(pid, 0) == nil })
		})
	}
	r.must(r.host.Destroy(r.ctx, "never-made"))
	r.restore("paused", r.template) // its ID is free again

	// A Destroy ends a Boot.
	booted := make(chan error)
	go func() {
		_, err := r.host.Boot(r.ctx, "booting", r.boot)
		booted <- err
	}()
	r.eventually("the VMM has started", func() bool {
		if _, ok := r.driver.specs.Load("booting"); !ok {
			return false
		}
		_, err := vm.FindProcess(r.driver.spec("booting"))
		return err == nil
	})
	r.must(r.host.Destroy(r.ctx, "booting"))
	r.Log(<-booted)
	r.wantGone(r.driver.spec("booting"))

	r.must(r.host.Destroy(r.ctx, "paused"))
	r.must(r.host.Close())
	_, err := os.Stat(filepath.Dir(r.driver.spec("paused").RunDir))
	r.wantError(err, os.ErrNotExist)
}

// vmm returns the PID of a machine's VMM.
func (r *rig) vmm(m *vm.Machine) int {
	r.Helper()
	process, err := vm.FindProcess(r.driver.spec(m.ID()))
	r.must(err)
	return process.PID()
}

// wantGone checks that nothing is left of a machine.
func (r *rig) wantGone(spec vm.Spec) {
	r.Helper()
	claim := filepath.Join(spec.RunDir, "../../uids", fmt.Sprint(spec.UID))
	for _, path := range append(spec.Cgroup.Dirs(), spec.Dir, spec.RunDir, claim) {
		if _, err := os.Lstat(path); !errors.Is(err, os.ErrNotExist) {
			r.Errorf("%s is left (%v)", path, err)
		}
	}
	if mounts := r.read("/proc/self/mounts"); strings.Contains(mounts, spec.RunDir+"/") {
		r.Errorf("a mount of %s is left:\n%s", spec.ID, mounts)
	}
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range statuses {
		status, _ := os.ReadFile(path)
		// A process with no memory is past running, and waits to be reaped.
		if text := string(status); strings.Contains(text, fmt.Sprintf("Uid:\t%d\t", spec.UID)) && strings.Contains(text, "VmRSS") {
			r.Errorf("a process of %s is left: %s", spec.ID, path)
		}
	}
}

func (r *rig) read(path string) string {
	r.Helper()
	data, err := os.ReadFile(path)
	r.must(err)
	return string(data)
}
