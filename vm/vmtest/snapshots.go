package vmtest

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"paddock/vm"
	"paddock/vm/volume"
)

func testBoot(r *rig) {
	m, err := r.host.Boot(r.ctx, "booted", r.boot)
	r.must(err)
	r.wantState(m, vm.Running)
	r.must(m.Prepare(r.ctx, vm.Identity{Hostname: "booted", Env: map[string]string{"FROM": "template"}}))
	r.wantOutput(m, `echo $HOSTNAME $FROM $(nproc) $(($(</sys/block/vda/size) / 2048))`,
		fmt.Sprintf("booted template %d %d", Small.VCPUs, Small.DiskMiB))
	_, err = r.host.Boot(r.ctx, "booted", r.boot)
	r.wantError(err, vm.ErrExists)

	_, err = m.Snapshot(r.ctx, r.template, false)
	r.must(err)
	r.wantState(m, vm.Paused)
	info, err := vm.ReadSnapshotInfo(r.template)
	if want := (vm.SnapshotInfo{Size: Small, Compat: r.host.Compat()}); err != nil || info != want {
		r.Fatalf("the snapshot is described as %+v (%v), want %+v", info, err, want)
	}
}

func testPause(r *rig) {
	m := r.start("a", r.template)
	Run(r.T, m, "echo kept >/dev/shm/note")
	r.must(m.Pause(r.ctx))
	r.must(m.Pause(r.ctx))
	r.wantState(m, vm.Paused)
	brief, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	if err := m.Prepare(brief, vm.Identity{}); err == nil {
		r.Fatal("a paused guest answered")
	}
	r.must(m.Resume(r.ctx))
	r.must(m.Resume(r.ctx))
	r.wantState(m, vm.Running)
	r.wantOutput(m, "echo $(</dev/shm/note) $FROM", "kept template")
}

// A counter that lives only in a process's memory, and what raises and reads it.
const (
	startCounter = `mkfifo /dev/shm/ask /dev/shm/tell
		(n=0; while read </dev/shm/ask; do echo $((++n)) >/dev/shm/tell; done) &>/dev/null &`
	raiseCounter = `echo >/dev/shm/ask; read n </dev/shm/tell; echo $n`
	// Dropping the cache makes the guest read its disk.
	sumFiles = `sync; echo 1 >/proc/sys/vm/drop_caches; cksum /root/gen* /dev/shm/gen*`
)

func testGenerations(r *rig) {
	m := r.start("gen0", r.template)
	Run(r.T, m, startCounter)
	for n := 1; n <= 3; n++ {
		sums := Run(r.T, m, fmt.Sprintf(`head -c 1M /dev/urandom | tee /root/gen%d >/dev/shm/gen%[1]d
			echo %[1]d | tee -a /root/gen1 >>/dev/shm/gen1; %s`, n, sumFiles))
		r.wantOutput(m, raiseCounter, strconv.Itoa(n))
		dir := r.snapshot(m, "snapshot", true)
		// The parent runs on, and what it does now is not in the snapshot.
		r.wantOutput(m, "rm /root/gen1 /dev/shm/gen1; sync; "+raiseCounter, strconv.Itoa(n+1))

		child := r.start(fmt.Sprint("gen", n), dir)
		r.must(os.RemoveAll(dir))
		r.must(r.host.Destroy(r.ctx, m.ID()))
		r.wantOutput(child, sumFiles, sums)
		m = child
	}
	r.wantOutput(m, raiseCounter, "4")

	// A paused machine gives a snapshot again, and so does one that has never run.
	r.snapshot(m, "first", false)
	unrun := r.restore("unrun", r.snapshot(m, "second", false))
	r.wantOutput(r.start("last", r.snapshot(unrun, "third", false)), raiseCounter, "5")
}

func testClones(r *rig) {
	before := r.sumSnapshot(r.template)
	random := map[string]bool{}
	var clones []*vm.Machine
	for _, id := range []string{"left", "right"} {
		m := r.start(id, r.template)
		earliest := time.Now().Unix() - 2
		fields := strings.Fields(Run(r.T, m, `echo $EPOCHSECONDS $HOSTNAME $(</proc/sys/kernel/random/uuid)`))
		if clock, _ := strconv.ParseInt(fields[0], 10, 64); clock < earliest || clock > time.Now().Unix()+2 {
			r.Errorf("the clock of %s says %d at %d", id, clock, time.Now().Unix())
		}
		if fields[1] != id || random[fields[2]] {
			r.Errorf("%s has the host name %s and drew %s, after %v", id, fields[1], fields[2], random)
		}
		random[fields[2]] = true
		Run(r.T, m, "echo $HOSTNAME | tee -a /root/note >>/dev/shm/note; sync")
		clones = append(clones, m)
	}
	for _, m := range clones {
		r.wantOutput(m, "echo 1 >/proc/sys/vm/drop_caches; echo $(</root/note) $(</dev/shm/note)", m.ID()+" "+m.ID())
	}
	r.snapshot(clones[0], "later", false)
	if after := r.sumSnapshot(r.template); after != before {
		r.Errorf("the snapshot's checksums went from %x to %x", before, after)
	}
}

// sumSnapshot reads the parts of a snapshot that are not holes.
func (r *rig) sumSnapshot(dir string) (sums [3]uint32) {
	buffer := make([]byte, 1<<20)
	for i, name := range []string{vm.MemoryFile, vm.DiskFile, vm.StateFile} {
		f, err := os.Open(filepath.Join(dir, name))
		r.must(err)
		defer f.Close()
		sum := crc32.NewIEEE()
		for end := int64(0); ; {
			start, err := f.Seek(end, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) {
				break
			}
			r.must(err)
			end, err = f.Seek(start, unix.SEEK_HOLE)
			r.must(err)
			_, err = io.CopyBuffer(sum, io.NewSectionReader(f, start, end-start), buffer)
			r.must(err)
		}
		sums[i] = sum.Sum32()
	}
	return sums
}

func testFailedSnapshot(r *rig) {
	m := r.start("a", r.template)
	Run(r.T, m, "echo before >/dev/shm/note")
	dir := filepath.Join(r.config.Dir, "snapshot")
	r.driver.afterSnapshot = func(context.Context) error { return syscall.ENOSPC }
	for _, state := range []vm.State{vm.Running, vm.Paused} {
		_, err := m.Snapshot(r.ctx, dir, state == vm.Paused)
		r.wantError(err, syscall.ENOSPC)
		r.wantState(m, state)
		_, err = os.Stat(dir)
		r.wantError(err, os.ErrNotExist)
		r.must(m.Pause(r.ctx))
	}
	r.driver.afterSnapshot = nil
	_, err := m.Snapshot(r.ctx, r.template, true)
	r.wantError(err, vm.ErrInvalid)
	// What the lost snapshots held is in the next one.
	r.wantOutput(r.start("b", r.snapshot(m, "snapshot", true)), "echo $(</dev/shm/note)", "before")
}

func testBadSnapshots(r *rig) {
	rewrite := func(name, old, replacement string) func(dir string) error {
		return func(dir string) error {
			data, err := os.ReadFile(filepath.Join(dir, name))
			r.must(err)
			return os.WriteFile(filepath.Join(dir, name), []byte(strings.Replace(string(data), old, replacement, 1)), 0o600)
		}
	}
	for name, c := range map[string]struct {
		spoil func(dir string) error
		want  error
	}{
		"another CPU":   {rewrite(vm.InfoFile, `"cpu":"`, `"cpu":"other`), vm.ErrIncompatible},
		"a later kind":  {rewrite(vm.InfoFile, `"version":1`, `"version":99`), vm.ErrIncompatible},
		"not JSON":      {rewrite(vm.InfoFile, "{", ""), vm.ErrCorrupt},
		"changed state": {rewrite(vm.StateFile, "\x00", "\x01"), vm.ErrCorrupt},
		"short memory":  {func(dir string) error { return os.Truncate(filepath.Join(dir, vm.MemoryFile), 1<<20) }, vm.ErrCorrupt},
		"no disk":       {func(dir string) error { return os.Remove(filepath.Join(dir, vm.DiskFile)) }, vm.ErrCorrupt},
	} {
		dir := filepath.Join(r.config.Dir, name)
		r.must(os.Mkdir(dir, 0o700))
		for _, file := range []string{vm.InfoFile, vm.StateFile, vm.MemoryFile, vm.DiskFile} {
			r.must(volume.Clone(filepath.Join(dir, file), filepath.Join(r.template, file)))
		}
		r.must(c.spoil(dir))
		_, err := r.host.Restore(r.ctx, "bad", dir)
		r.wantError(err, c.want)
	}

	// A state that is wrong from the start passes the checksum, and reaches the VMM.
	dir := filepath.Join(r.config.Dir, "nonsense")
	r.driver.afterSnapshot = func(context.Context) error {
		return os.WriteFile(filepath.Join(dir, vm.StateFile), []byte(strings.Repeat("nonsense", 512)), 0o600)
	}
	r.snapshot(r.restore("source", r.template), "nonsense", false)
	_, err := r.host.Restore(r.ctx, "bad", dir)
	if err == nil || r.ctx.Err() != nil {
		r.Fatalf("restoring nonsense gave %v", err)
	}
	r.Log(err)
	r.wantGone(r.driver.spec("bad"))
}
