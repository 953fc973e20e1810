package doctor

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// rootOnlyPath is searched after PATH: Paddock runs as root, but its doctor may not.
var rootOnlyPath = []string{"/usr/local/sbin", "/usr/sbin", "/sbin"}

func (h host) checkRoot() Check {
	if h.uid != 0 {
		return warn("root", "not running as root, which `paddock dev` and `paddock worker` need",
			"start them with sudo; `make dev` asks for it")
	}
	return pass("root", "running as root")
}

func (h host) checkArchitecture() Check {
	if h.architecture != "x86_64" {
		return fail("architecture", "this host is "+h.architecture, "use an x86-64 host")
	}
	return pass("architecture", "x86-64")
}

func (h host) checkPrograms(needsQEMU, needsBtrfs bool) []Check {
	return []Check{
		h.checkProgram("qemu", "qemu-system-x86_64", "qemu-system-x86", "runs VMs where Firecracker cannot", needsQEMU),
		h.checkProgram("util-linux", "setpriv", "util-linux", "drops a VMM's privileges", true),
		h.checkProgram("mmdebstrap", "mmdebstrap", "mmdebstrap", "builds the guest's kernel and base template", true),
		h.checkProgram("e2fsprogs", "mkfs.ext4", "e2fsprogs", "makes guests' disks", true),
		h.checkProgram("btrfs-progs", "mkfs.btrfs", "btrfs-progs", "makes a volume that can reflink", needsBtrfs),
	}
}

func (h host) checkProgram(name, program, debianPackage, job string, needed bool) Check {
	for _, dir := range slices.Concat(h.searchPath, rootOnlyPath) {
		file := path.Join(dir, program)
		info, err := fs.Stat(h.files, strings.TrimPrefix(file, "/"))
		if err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return pass(name, file)
		}
	}
	return lack(needed, name, program+", which "+job+", is not installed", "sudo apt-get install "+debianPackage)
}

func (h host) checkPostgres() Check {
	install, err := h.postgres()
	if err != nil {
		return fail("postgresql", err.Error(), "sudo apt-get install postgresql, or give --database-url")
	}
	return pass("postgresql", install.Bin)
}
