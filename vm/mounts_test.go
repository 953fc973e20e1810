package vm_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"paddock/vm"
	"paddock/vm/vmtest"
)

// mountNamespace returns the path of a new one, in which script has run.
func mountNamespace(t *testing.T, script string, args ...string) string {
	holder := exec.Command("unshare", append([]string{"--mount", "sh", "-c", script + " && echo && exec sleep 600"}, args...)...)
	output, err := holder.StdoutPipe()
	must(t, err)
	must(t, holder.Start())
	t.Cleanup(func() {
		must(t, holder.Process.Kill())
		_ = holder.Wait() // only reaps
	})
	_, err = bufio.NewReader(output).ReadByte()
	must(t, err)
	return fmt.Sprintf("/proc/%d/ns/mnt", holder.Process.Pid)
}

// namespaceReporter's VMM prints its mount namespace and ends.
type namespaceReporter struct{ vm.Driver }

func (namespaceReporter) Boot(ctx context.Context, spec vm.Spec, _, _ string) (vm.VM, error) {
	process, err := vm.StartProcess(spec, vm.Command{Argv: []string{"readlink", "/proc/self/ns/mnt"}})
	if err != nil {
		return nil, err
	}
	return nil, process.Wait(ctx)
}

func TestVMMsRunInTheGivenMountNamespace(t *testing.T) {
	config := vm.Config{Dir: vmtest.Volume(t), Driver: namespaceReporter{vmtest.QEMU(t)}}
	for words, path := range map[string]string{"another folder": mountNamespace(t, `mount -t tmpfs other "$0"`, config.Dir), "No such file": "/proc/0/ns/mnt"} {
		config.MountNamespace = path
		if _, err := vm.Open(config); err == nil || !strings.Contains(err.Error(), words) {
			t.Fatalf("got %v, want an error with %q", err, words)
		}
	}
	config.MountNamespace = mountNamespace(t, "true")
	want, err := os.Readlink(config.MountNamespace)
	must(t, err)
	boot := vmtest.BootConfig(t, vmtest.Small)
	boot.Disk = boot.Initramfs // any small file will do
	_, err = vmtest.Host(t, config).Boot(t.Context(), "a", boot)
	if exit, ok := errors.AsType[*vm.ExitError](err); !ok || exit.Console != want {
		t.Errorf("got %v, want a VMM that ran in %s", err, want)
	}
}
