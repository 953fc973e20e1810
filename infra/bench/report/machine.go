package report

import (
	"os"
	"regexp"
	"runtime"

	"golang.org/x/sys/unix"
)

var cpuModel = regexp.MustCompile(`(?m)^model name\s*:\s*(.+)$`)

// ThisMachine describes the hardware and the kernel.
func ThisMachine() Machine {
	var info unix.Sysinfo_t
	var name unix.Utsname
	_, _ = unix.Sysinfo(&info), unix.Uname(&name) // they fail only on a bad pointer
	m := Machine{
		CPU: runtime.GOARCH, Cores: runtime.NumCPU(), MemoryMiB: int64(info.Totalram) * int64(info.Unit) >> 20,
		Kernel: unix.ByteSliceToString(name.Release[:]), Load: float64(info.Loads[0]) / (1 << unix.SI_LOAD_SHIFT),
	}
	if cpus, err := os.ReadFile("/proc/cpuinfo"); err == nil {
		if model := cpuModel.FindSubmatch(cpus); model != nil {
			m.CPU = string(model[1])
		}
	}
	return m
}
