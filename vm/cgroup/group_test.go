package cgroup_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"paddock/vm/cgroup"
	"paddock/vm/vmtest"
)

func create(t *testing.T, limits cgroup.Limits) *cgroup.Group {
	vmtest.Need(t)
	tree, err := cgroup.Open("paddock-test-" + rand.Text())
	if err != nil {
		t.Fatal(err)
	}
	g := tree.Group("tasks")
	t.Cleanup(func() {
		if err := errors.Join(g.Remove(context.Background()), tree.Remove()); err != nil {
			t.Error(err)
		}
	})
	if err := g.Create(limits); err != nil {
		t.Fatal(err)
	}
	return g
}

func run(t *testing.T, g *cgroup.Group, script string) (string, error) {
	var output strings.Builder
	cmd := &exec.Cmd{Args: []string{"sh", "-c", script}, Stdout: &output, Stderr: &output}
	if err := g.Start(cmd); err != nil {
		t.Fatal(err)
	}
	err := cmd.Wait()
	return output.String(), err
}

func TestLimits(t *testing.T) {
	g := create(t, cgroup.Limits{MemoryBytes: 32 << 20, MilliCPUs: 200, Tasks: 3})
	start := time.Now()
	if _, err := run(t, g, "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done"); err != nil {
		t.Fatal(err)
	}
	// A slow host only lowers the share. Each period that was touched gives 20 ms.
	if usage, err := g.Usage(); err != nil || usage.CPU <= 0 || usage.CPU > time.Since(start)/5+60*time.Millisecond {
		t.Errorf("a fifth of a CPU gave %v in %v (%v)", usage.CPU, time.Since(start), err)
	}
	if _, err := run(t, g, "exec dd if=/dev/zero of=/dev/null count=1 bs=64M"); err == nil {
		t.Error("64 MiB fitted in 32")
	}
	if usage, err := g.Usage(); err != nil || usage.OOMKills == 0 || usage.MemoryLimitBytes != 32<<20 {
		t.Errorf("the usage is %+v (%v)", usage, err)
	}
	if output, err := run(t, g, "for i in 1 2 3; do sleep 1000 >&- 2>&- & done"); err == nil || !strings.Contains(output, "fork") {
		t.Errorf("a fourth process gave %q (%v)", output, err)
	}
}

func TestRemoveKillsWhatDetached(t *testing.T) {
	g := create(t, cgroup.Limits{MemoryBytes: 32 << 20, MilliCPUs: 1000, Tasks: 10})
	if _, err := run(t, g, "setsid sleep 1000 >&- 2>&- &"); err != nil {
		t.Fatal(err)
	}
	if pids, err := g.PIDs(); len(pids) != 1 {
		t.Fatalf("the group holds %v (%v)", pids, err)
	}
	if err := g.Remove(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, dir := range g.Dirs() {
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s is left", dir)
		}
	}
}
