// Package system does the agent's duties to its kernel: boot, the network, the
// clock, entropy and the host name. It is for PID 1 of a VM and nothing else.
package system

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// CgroupRoot is where Boot mounts cgroup v2.
const CgroupRoot = "/sys/fs/cgroup"

const (
	modulesDir = "/modules"

	softOpenFiles = 1 << 16
	hardOpenFiles = 1 << 20
)

// Boot takes the machine from its initramfs to a usable system on the root disk.
func Boot() error {
	unix.Umask(0o022)
	modules := holdModules()
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"loading kernel modules", loadModules},
		{"mounting the root disk", switchRoot},
		{"mounting system folders", mountSystem},
		{"offering kernel modules", modules.offer},
		{"tuning the kernel", tuneKernel},
		{"bringing up the network", bringUpNetwork},
		{"writing to /etc", writeNameFiles},
	} {
		if err := step.run(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

// loadModules loads the modules that the initramfs lists, and frees their files.
func loadModules() error {
	list, err := os.ReadFile(filepath.Join(modulesDir, "boot"))
	if err != nil {
		return err
	}
	for name := range strings.FieldsSeq(string(list)) {
		if err := loadModule(filepath.Join(modulesDir, name)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return os.RemoveAll(modulesDir)
}

func loadModule(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	flags := 0
	if strings.HasSuffix(path, ".xz") {
		flags = unix.MODULE_INIT_COMPRESSED_FILE
	}
	if err := unix.FinitModule(int(file.Fd()), "", flags); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

func tuneKernel() error {
	for name, value := range map[string]string{
		// Too large an allocation ends in a kill that the agent can name, rather
		// than in a refusal that only the program sees.
		"vm/overcommit_memory": "1",
		// Reports on the serial console stall the whole VM. They stay in dmesg.
		"vm/oom_dump_tasks": "0",
		"kernel/printk":     "2",
		// The host speaks only IPv4.
		"net/ipv6/conf/eth0/disable_ipv6": "1",
	} {
		if err := os.WriteFile("/proc/sys/"+name, []byte(value), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// Keep the agent's code in memory even if the workload turns on swap.
	if err := unix.Mlockall(unix.MCL_CURRENT | unix.MCL_ONFAULT); err != nil {
		return fmt.Errorf("locking memory: %w", err)
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: softOpenFiles, Max: hardOpenFiles})
}
