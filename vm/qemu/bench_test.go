package qemu_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"paddock/vm"
	"paddock/vm/vmtest"
)

// BenchmarkLifecycle reports the median of each step in a machine's life.
func BenchmarkLifecycle(b *testing.B) {
	dir, ctx := vmtest.Volume(b), b.Context()
	host := vmtest.Host(b, vm.Config{Dir: dir, Driver: vmtest.QEMU(b)})
	config := vmtest.BootConfig(b, vm.Size{VCPUs: 1, MemoryMiB: 512, DiskMiB: 4096})
	times := map[string][]time.Duration{}
	start := time.Now()
	lap := func(step string, err error) {
		b.Helper()
		if err != nil {
			b.Fatal(step, ": ", err)
		}
		times[step] = append(times[step], time.Since(start))
		start = time.Now()
	}

	template := filepath.Join(dir, "template")
	parent, err := host.Boot(ctx, "parent", config)
	lap("copy+boot", err)
	vmtest.Run(b, parent, "echo hi; python3 -c 'print(1)'; sync")
	_, err = parent.Snapshot(ctx, template, false)
	lap("template", err)
	for b.Loop() {
		start = time.Now()
		m, err := host.Restore(ctx, "child", template)
		lap("1-restore", err)
		lap("2-resume", m.Resume(ctx))
		lap("3-prepare", m.Prepare(ctx, vm.Identity{Hostname: "child", Restored: true}))
		for _, step := range [][2]string{{"4-first-echo", "echo hi"}, {"5-next-echo", "echo hi"}, {"6-python", "python3 -c 'print(1)'"}} {
			vmtest.Run(b, m, step[1])
			lap(step[0], nil)
		}
		stopped, err := m.Snapshot(ctx, filepath.Join(dir, "snapshot"), true)
		lap("7-snapshot", err)
		times["7-stopped"] = append(times["7-stopped"], stopped)
		lap("8-destroy", host.Destroy(ctx, "child"))
		if err := os.RemoveAll(filepath.Join(dir, "snapshot")); err != nil {
			b.Fatal(err)
		}
	}
	for step, all := range times {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2].Seconds()*1000, fmt.Sprint(step, "-ms"))
	}
}
