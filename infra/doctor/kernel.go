package doctor

import (
	"compress/gzip"
	"io"
	"slices"
	"strings"
)

// feature is a part of the kernel that may be built in, a module, or absent.
type feature struct {
	option string // its name in the kernel's configuration
	module string // empty if it cannot be one
	// sign is a file that exists when the feature is active. The default is the
	// module's folder in sysfs, which many built-in features lack.
	sign string
}

func (h host) checkKernel(needsVolume bool) []Check {
	k := h.kernel()
	return []Check{
		k.check("namespaces", true,
			feature{option: "CONFIG_NET_NS", sign: "/proc/self/ns/net"},
			feature{option: "CONFIG_PID_NS", sign: "/proc/self/ns/pid"}),
		h.withDevice(k.check("tun", true, feature{"CONFIG_TUN", "tun", "/sys/class/misc/tun"}), true, "/dev/net/tun"),
		k.check("nftables", true,
			feature{option: "CONFIG_NF_TABLES", module: "nf_tables"},
			feature{option: "CONFIG_NFT_NAT", module: "nft_chain_nat"},
			feature{option: "CONFIG_NFT_REDIR", module: "nft_redir"}),
		h.withDevice(k.check("loop", needsVolume, feature{option: "CONFIG_BLK_DEV_LOOP", module: "loop"}), needsVolume, "/dev/loop-control"),
		k.check("btrfs", needsVolume, feature{"CONFIG_BTRFS_FS", "btrfs", "/sys/fs/btrfs"}),
	}
}

// withDevice also demands the device through which a feature is used.
func (h host) withDevice(check Check, needed bool, device string) Check {
	if check.Status != OK || h.exists(device) {
		return check
	}
	return lack(needed, check.Name, device+" does not exist",
		"sudo modprobe "+check.Name+"; in a container, pass that device in")
}

type kernel struct {
	host    host
	release string
	config  []string // empty if it cannot be read
	modules string   // the index of installed modules
}

func (h host) kernel() kernel {
	release := h.read("/proc/sys/kernel/osrelease")
	config := h.read("/boot/config-" + release)
	if unzipped, err := gzip.NewReader(strings.NewReader(h.readExactly("/proc/config.gz"))); err == nil {
		if text, err := io.ReadAll(io.LimitReader(unzipped, maxFileBytes)); err == nil {
			config = string(text)
		}
	}
	return kernel{
		host:    h,
		release: release,
		config:  strings.Fields(config),
		modules: h.read("/lib/modules/"+release+"/modules.dep") + h.read("/lib/modules/"+release+"/modules.builtin"),
	}
}

func (k kernel) has(f feature) bool {
	if f.sign != "" && k.host.exists(f.sign) || slices.Contains(k.config, f.option+"=y") {
		return true
	}
	return f.module != "" && (k.host.exists("/sys/module/"+f.module) || strings.Contains(k.modules, "/"+f.module+".ko"))
}

func (k kernel) check(name string, needed bool, features ...feature) Check {
	for _, f := range features {
		switch {
		case k.has(f):
		case f.module != "" && k.modules == "" && (len(k.config) == 0 || slices.Contains(k.config, f.option+"=m")):
			// As in a container, whose host may well load the module on demand.
			return warn(name, "the module "+f.module+" is not loaded, and no modules for Linux "+k.release+" are visible here",
				"sudo modprobe "+f.module+", outside any container")
		default:
			return lack(needed, name, "Linux "+k.release+" lacks "+f.option,
				"boot a kernel that has it, with all its modules installed; Debian's and Ubuntu's do")
		}
	}
	return pass(name, "supported by Linux "+k.release)
}

// neededControllers are the cgroup controllers that hold a VMM to its limits.
var neededControllers = []string{"cpu", "memory", "pids"}

func (h host) checkCgroups() Check {
	var v1, v2 []string
	for line := range strings.Lines(h.read("/proc/self/mounts")) {
		switch mount := strings.Fields(line); {
		case len(mount) < 4:
		case !slices.Contains(strings.Split(mount[3], ","), "rw"):
		case mount[2] == "cgroup":
			v1 = append(v1, strings.Split(mount[3], ",")...)
		case mount[2] == "cgroup2":
			v2 = append(v2, strings.Fields(h.read(mount[1]+"/cgroup.controllers"))...)
		}
	}
	switch {
	case containsAll(v2, neededControllers):
		return pass("cgroups", "v2")
	case containsAll(v1, neededControllers):
		return pass("cgroups", "v1")
	}
	return fail("cgroups", "no writable hierarchy has all of the controllers "+strings.Join(neededControllers, ", "),
		"mount cgroup2 at /sys/fs/cgroup and drop any cgroup_disable= from the kernel's command line; a container must be privileged")
}

func containsAll(have, want []string) bool {
	return !slices.ContainsFunc(want, func(name string) bool { return !slices.Contains(have, name) })
}
