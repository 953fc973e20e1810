package doctor

import (
	"io/fs"
	"slices"
	"strings"
)

// checkProduction covers the host settings that Firecracker's makers advise
// for running tenants side by side. None of them stops Paddock from running.
func (h host) checkProduction() []Check {
	return []Check{
		h.checkSMT(),
		h.checkKSM(),
		h.checkSwap(),
		h.checkVulnerabilities(),
		h.checkKernelConsole(),
		h.checkVMCreation(),
	}
}

func (h host) checkSMT() Check {
	if h.read("/sys/devices/system/cpu/smt/active") == "1" {
		return warn("smt", "simultaneous multithreading is on, so tenants may share a core and its side channels",
			"in production, add nosmt to the kernel's command line")
	}
	return pass("smt", "simultaneous multithreading is off")
}

func (h host) checkKSM() Check {
	if h.read("/sys/kernel/mm/ksm/run") == "1" {
		return warn("ksm", "same-page merging is on, which can tell one tenant about another's memory",
			"in production: echo 2 | sudo tee /sys/kernel/mm/ksm/run")
	}
	return pass("ksm", "same-page merging is off")
}

func (h host) checkSwap() Check {
	_, areas, _ := strings.Cut(h.read("/proc/swaps"), "\n") // under a heading
	if areas != "" {
		return warn("swap", "swap is on, so guests' memory may be left on "+strings.Fields(areas)[0],
			"in production, run sudo swapoff -a and take it out of /etc/fstab, or encrypt it")
	}
	return pass("swap", "swap is off")
}

func (h host) checkVulnerabilities() Check {
	const (
		name = "cpu-vulnerabilities"
		dir  = "sys/devices/system/cpu/vulnerabilities"
		fix  = "in production, update the microcode and the kernel, and drop any mitigations=off from its command line"
	)
	entries, err := fs.ReadDir(h.files, dir)
	if err != nil {
		return warn(name, "the kernel does not report on them", fix)
	}
	var open []string
	for _, entry := range entries {
		// A flaw may be only partly closed, as in "Mitigation: ...; SMT vulnerable".
		if strings.Contains(strings.ToLower(h.read(dir+"/"+entry.Name())), "vulnerable") {
			open = append(open, entry.Name())
		}
	}
	if len(open) > 0 {
		return warn(name, "not fully mitigated: "+strings.Join(open, ", "), fix)
	}
	return pass(name, "all that the kernel knows of are mitigated")
}

func (h host) checkKernelConsole() Check {
	args := strings.Fields(h.read("/proc/cmdline"))
	serial := slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "console=ttyS") })
	if serial && !slices.Contains(args, "quiet") && !slices.Contains(args, "loglevel=1") {
		return warn("kernel-console", "the kernel logs to a serial port, which slows each VM's start",
			"add quiet loglevel=1 to the kernel's command line")
	}
	return pass("kernel-console", "the kernel does not log routinely to a serial port")
}

// checkVMCreation looks for a delay that Linux 6.1 has in creating each VM,
// when KVM moves a helper thread into the VMM's cgroup.
func (h host) checkVMCreation() Check {
	const name = "vm-creation"
	if !strings.HasPrefix(h.read("/proc/sys/kernel/osrelease"), "6.1.") {
		return pass(name, "the kernel is not Linux 6.1, which is slow to create VMs")
	}
	if h.read("/sys/module/kvm/parameters/nx_huge_pages") == "never" || strings.Contains(h.read("/proc/self/mounts"), "favordynmods") {
		return pass(name, "Linux 6.1's delay in creating VMs is mitigated")
	}
	return warn(name, "Linux 6.1 is slow to create VMs", "sudo mount -o remount,favordynmods /sys/fs/cgroup")
}
