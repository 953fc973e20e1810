package rig

import (
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestUndoRunsEveryStepOnceBackwards(t *testing.T) {
	var undo Undo
	var order []int
	broken := errors.New("broken")
	for i := range 3 {
		undo.Add(func() error {
			order = append(order, i)
			return broken
		})
	}
	if first, second := undo.Run(), undo.Run(); !errors.Is(first, broken) || second != nil || !slices.Equal(order, []int{2, 1, 0}) {
		t.Errorf("got %v, then %v, in the order %v", first, second, order)
	}
}

func TestMissingToolNamesItsPackage(t *testing.T) {
	if _, err := Tool("no-such-program", "some-package"); err == nil || !strings.Contains(err.Error(), "apt-get install some-package") {
		t.Errorf("got %v", err)
	}
}

func TestFailedProcessIsQuoted(t *testing.T) {
	process, err := Start(exec.Command("sh", "-c", "echo the cause >&2; exit 3"), filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	if err := process.Wait(); err == nil || !strings.Contains(err.Error(), "status 3): the cause") {
		t.Errorf("got %v", err)
	}
	if peak, err := process.PeakMiB(); err == nil {
		t.Errorf("a process that has ended has a peak of %g MiB", peak)
	}
}
