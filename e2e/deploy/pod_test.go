package deploy

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/vm/vmtest"
)

// nodeScript is the init of a stand-in for a node: PID and mount namespaces in which mounts are shared, as under systemd.
const nodeScript = `mount --make-rshared / && mount -t tmpfs pods "$0" && mount --make-private "$0" && echo up && while :; do sleep 1000 & wait; done`

// podScript stands in for the container runtime. Its arguments are the root to make,
// then pairs of a path and its propagation, then -- and the command.
const podScript = `set -e
root=$0
mount -t tmpfs image "$root"
while [ "$1" != -- ]; do
  mkdir -p "$1" "$root$1"
  mount --rbind "$1" "$root$1"
  [ "$2" = Bidirectional ] || mount --make-rprivate "$root$1"
  shift 2
done
shift
mkdir "$root/tmp" 2>/dev/null || true
exec chroot "$root" "$@"`

// TestVMsOutliveThePod runs the DaemonSet's command, settings and mounts, with QEMU in place of Firecracker.
func TestVMsOutliveThePod(t *testing.T) {
	vmtest.OnlyLong(t)
	cluster, roots := stack.NewCluster(t, stack.Options{}), t.TempDir()
	tenant := cluster.Tenant(t)
	cluster.Worker.Stop(t)
	workers := find(t, render(t, "-f", "testdata/least.yaml", "--set", "worker.dataPath="+cluster.WorkerData), "DaemonSet")
	worker, mounts := workers.Spec.Template.Spec.Containers[0], hostMounts(workers)
	delete(mounts, "/dev/kvm")
	for _, ofImage := range []string{"/bin", "/sbin", "/lib", "/lib64", "/usr", "/etc", "/proc", "/dev", vmtest.Bin(t)} {
		mounts[ofImage] = ""
	}

	node := tool(t, "bash", "-c", "mount --make-rprivate / && mount -t proc proc /proc && "+nodeScript, roots)
	node.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS}
	booted := start(t, node)
	booted.await(t, "the node is up", func() error {
		if read(t, booted.log) != "up\n" {
			return errors.New("it has not said so")
		}
		return nil
	})
	probes := stack.FreeAddress(t)
	pod := func(server string) *exec.Cmd {
		args := []string{"--target", strconv.Itoa(node.Process.Pid), "--mount", "--pid", "unshare", "--mount", "--propagation", "unchanged", "sh", "-c", podScript, roots}
		for _, path := range slices.Sorted(maps.Keys(mounts)) {
			args = append(args, path, mounts[path])
		}
		cmd := tool(t, "nsenter", slices.Concat(args, []string{"--"}, worker.Command, []string{
			"--server", server, "--listen", cluster.WorkerAddress, "--advertise", cluster.WorkerAddress, "--metrics-listen", probes,
			"--driver", "qemu", "--allow-emulation", "--volume-image", "--disk-overcommit", "100", "--pool", "0",
		})...)
		cmd.Env = []string{"PATH=" + vmtest.Bin(t) + ":/usr/sbin:/usr/bin", "PIP_INDEX_URL=" + os.Getenv("PIP_INDEX_URL"), "NPM_CONFIG_REGISTRY=" + os.Getenv("NPM_CONFIG_REGISTRY")}
		for name, value := range worker.settings() {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		return cmd
	}
	run := func(server string, readiness int) *daemon {
		d := start(t, pod(server))
		d.await(t, "the probes answer", func() error {
			return errors.Join(expectStatus("http://"+probes+"/healthz", http.StatusOK), expectStatus("http://"+probes+"/readyz", readiness))
		})
		return d
	}
	end := func(d *daemon, signal syscall.Signal) {
		pid := d.cmd.Process.Pid // nsenter's, whose child is the worker
		child := stack.Must(strconv.Atoi(strings.TrimSpace(read(t, fmt.Sprintf("/proc/%d/task/%[1]d/children", pid)))))(t)
		must(t, syscall.Kill(child, signal))
		<-d.done
	}

	current := run(cluster.RPCAddress, http.StatusOK)
	sandbox := tenant.NewSandbox(t, wire.CreateSandbox{})
	tenant.Sh(t, sandbox, "echo kept >/dev/shm/mark")
	vmm := stack.FindVM(t, cluster.WorkerData, sandbox).PID
	mountsOf := func(pid int) string { return stack.Must(os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid)))(t) }
	if mountsOf(vmm) != mountsOf(node.Process.Pid) {
		t.Error("the VMM is not in the node's mount namespace")
	}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		end(current, signal)
		current = run(cluster.RPCAddress, http.StatusOK)
		if tenant.Sh(t, sandbox, "cat /dev/shm/mark") != "kept" || stack.FindVM(t, cluster.WorkerData, sandbox).PID != vmm {
			t.Errorf("after %v, the sandbox is not the same VM", signal)
		}
	}
	stack.Must(tenant.Delete(t.Context(), sandbox))(t)
	end(current, syscall.SIGTERM)

	end(run(stack.FreeAddress(t), http.StatusServiceUnavailable), syscall.SIGTERM)
	mounts[cluster.WorkerData] = ""
	refuse(t, pod(cluster.RPCAddress), "the mount namespace /proc/1/ns/mnt")
}
