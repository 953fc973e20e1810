package firecracker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"paddock/vm"
	"paddock/vm/cgroup"
	"paddock/vm/guestpb"
	"paddock/vm/vmtest"
)

// wantJail checks the names in the root folder that the VMM really has.
func (r *rig) wantJail(m *vm.Machine, want string) {
	r.Helper()
	entries, err := os.ReadDir(r.proc(m, "root"))
	r.must(err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if got := strings.Join(names, " "); got != want {
		r.Errorf("the jail holds %q, want %q", got, want)
	}
}

func (r *rig) stat(path string) os.FileInfo {
	r.Helper()
	info, err := os.Stat(path)
	r.must(err)
	return info
}

func testJail(r *rig) {
	m, other := r.restore("a", r.template), r.restore("b", r.template)
	spec := r.under(m).spec
	r.wantJail(m, "api.sock dev disk firecracker firecracker.pid memory run")
	if mounts := r.read(r.proc(m, "mountinfo")); strings.Count(mounts, "\n") != 1 {
		r.Errorf("the VMM has more mounts than its jail:\n%s", mounts)
	}
	for _, name := range []string{"root", "root/disk", "ns/mnt", "ns/net", "ns/pid"} {
		own := r.stat(r.proc(m, name))
		if os.SameFile(own, r.stat(r.proc(other, name))) {
			r.Errorf("two VMMs have the same %s", name)
		}
	}

	threads, err := filepath.Glob(r.proc(m, "task/*/status"))
	r.must(err)
	ids := strings.Repeat(fmt.Sprint("\t", spec.UID), 4)
	unprivileged := regexp.MustCompile(`(?s)Uid:` + ids + `\nGid:` + ids + `\n.*Groups:\s*\n.*CapPrm:\t0+\nCapEff:\t0+\n`)
	if spec.UID == 0 || len(threads) < 3 { // the main one, the API's and a vCPU's
		r.Errorf("the VMM has the uid %d and the threads %v", spec.UID, threads)
	}
	for _, path := range threads {
		if status := r.read(path); !unprivileged.MatchString(status) {
			r.Errorf("a thread has privileges:\n%s", status)
		}
	}
	if args := r.read(r.proc(m, "cmdline")); strings.Contains(args, "seccomp") {
		r.Errorf("the default seccomp filter is overridden: %q", args)
	}

	descriptors, err := filepath.Glob(r.proc(m, "fd/*"))
	r.must(err)
	harmless := regexp.MustCompile(`^(/disk|/memory|/dev/(null|kvm|net/tun)|(pipe|socket|anon_inode):.*)$`)
	for _, path := range descriptors {
		if target, err := os.Readlink(path); err == nil && !harmless.MatchString(target) {
			r.Errorf("the VMM holds %s open", target)
		}
	}

	memory := r.stat(r.proc(m, "root/memory"))
	if !os.SameFile(memory, r.stat(r.proc(other, "root/memory"))) {
		r.Error("two clones do not share their memory file, and so its cached pages")
	}
	if memory.Sys().(*syscall.Stat_t).Uid != 0 || memory.Mode()&0o022 != 0 || r.stat(r.template).Mode().Perm() != 0o700 {
		r.Errorf("the snapshot's memory (%v) is open to a VMM's writes, or its folder to other users", memory.Mode())
	}
}

func testDelete(r *rig) {
	m := r.start("a", r.template)
	spec := r.under(m).spec
	jail, err := filepath.EvalSymlinks(r.under(m).jail.path(""))
	r.must(err)
	paths := append(spec.Cgroup.Dirs(), jail, spec.Dir, spec.RunDir, filepath.Join(spec.RunDir, "../../uids", fmt.Sprint(spec.UID)))
	left := func() (found []string) {
		for _, path := range paths {
			if _, err := os.Lstat(path); !errors.Is(err, os.ErrNotExist) {
				found = append(found, path)
			}
		}
		return found
	}
	if len(left()) != len(paths) || len(processesOf(spec.UID)) == 0 {
		r.Fatalf("a running machine has only %v of %v, and the processes %v", left(), paths, processesOf(spec.UID))
	}
	r.must(r.host.Destroy(r.ctx, m.ID()))
	if found := append(left(), processesOf(spec.UID)...); len(found) > 0 {
		r.Errorf("left: %v", found)
	}
	if links := r.stat(filepath.Join(r.template, vm.MemoryFile)).Sys().(*syscall.Stat_t).Nlink; links != 1 {
		r.Errorf("the snapshot's memory still has %d links", links)
	}
}

// processesOf lists a uid's processes, other than those that wait to be reaped.
func processesOf(uid int) (found []string) {
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range statuses {
		status, _ := os.ReadFile(path)
		if strings.Contains(string(status), fmt.Sprintf("Uid:\t%d\t", uid)) && strings.Contains(string(status), "VmRSS") {
			found = append(found, filepath.Dir(path))
		}
	}
	return found
}

// The guest's own use of memory takes its VMM past a limit that is lowered for the purpose.
func testMemoryLimit(r *rig) {
	m := r.start("a", r.template)
	r.must(r.under(m).spec.Cgroup.Create(cgroup.Limits{MemoryBytes: 48 << 20, MilliCPUs: 2000, Tasks: 100}))
	// The call may not be answered.
	_, _ = m.Agent().Start(r.ctx, &guestpb.StartRequest{Id: "fill", User: "root", Command: "dd if=/dev/zero of=/dev/null bs=96M count=1"})
	r.wantError(m.Wait(r.ctx), vm.ErrOutOfMemory, "48 MiB")
}

func TestAVolumeThatCannotHoldAJailIsRefused(t *testing.T) {
	vmtest.Need(t)
	for flags, refused := range map[uintptr]bool{0: false, syscall.MS_NODEV: true, syscall.MS_NOEXEC: true} {
		dir := t.TempDir()
		if err := syscall.Mount("none", dir, "tmpfs", flags, ""); err != nil {
			t.Fatal(err)
		}
		if err := CheckVolume(dir); (err != nil) != refused {
			t.Errorf("with the mount flags %#x, CheckVolume = %v", flags, err)
		}
		if err := syscall.Unmount(dir, syscall.MNT_DETACH); err != nil {
			t.Fatal(err)
		}
	}
}
