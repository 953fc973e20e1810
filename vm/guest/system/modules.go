package system

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ModprobePath is the name under which the kernel runs the agent to have a module
// loaded. So modules load on demand in any image, with or without a modprobe.
const ModprobePath = "/proc/1/exe"

// moduleTree is where the modules that load on demand lie, in the initramfs and then over the root disk.
func moduleTree() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // fails only on a bad address
	return "/lib/modules/" + unix.ByteSliceToString(system.Release[:])
}

// heldModules is a mount of the initramfs's moduleTree, which has no place yet.
type heldModules struct {
	fd  int
	err error
}

func holdModules() heldModules {
	fd, err := unix.OpenTree(unix.AT_FDCWD, moduleTree(), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	return heldModules{fd, err}
}

// offer puts the modules where modprobe looks. A disk that is full, or has something else there, boots without them.
func (h heldModules) offer() error {
	if h.err != nil {
		return h.err
	}
	defer unix.Close(h.fd)
	tree := moduleTree()
	if err := os.MkdirAll(tree, 0o755); err != nil {
		log.Printf("no kernel modules will load: %v", err)
		return nil
	}
	return errors.Join(
		unix.MountSetattr(h.fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}),
		unix.MoveMount(h.fd, "", unix.AT_FDCWD, tree, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS),
		os.WriteFile("/proc/sys/kernel/modprobe", []byte(ModprobePath), 0),
		// Opening one of these is what loads its module.
		os.Mkdir("/dev/net", 0o755),
		unix.Mknod("/dev/net/tun", unix.S_IFCHR|0o600, int(unix.Mkdev(10, 200))),
		unix.Mknod("/dev/loop-control", unix.S_IFCHR|0o600, int(unix.Mkdev(10, 237))),
	)
}

// Modprobe loads the module with a name or alias, after those that it depends on.
func Modprobe(name string) error {
	tree := moduleTree()
	aliases, aliasErr := os.ReadFile(path.Join(tree, "modules.alias"))
	dependencies, err := os.ReadFile(path.Join(tree, "modules.dep"))
	if err = errors.Join(aliasErr, err); err != nil {
		return err
	}
	files := moduleFiles(name, string(aliases), string(dependencies))
	if len(files) == 0 {
		return fmt.Errorf("there is no module %s", name)
	}
	for _, file := range files {
		if _, err := os.Stat("/sys/module/" + moduleName(file) + "/initstate"); err == nil {
			continue // the kernel would unpack it before it noticed
		}
		if err := loadModule(path.Join(tree, file)); err != nil {
			return err
		}
	}
	return nil
}

// moduleFiles reads depmod's modules.alias and modules.dep, and returns the files to load, in order.
func moduleFiles(name, aliases, dependencies string) (files []string) {
	name = underscored(name)
	wanted := []string{name}
	for line := range strings.Lines(aliases) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == "alias" {
			if matches, _ := path.Match(underscored(fields[1]), name); matches {
				wanted = append(wanted, underscored(fields[2]))
			}
		}
	}
	for line := range strings.Lines(dependencies) {
		if file, needs, found := strings.Cut(line, ":"); found && slices.Contains(wanted, moduleName(file)) {
			chain := append([]string{file}, strings.Fields(needs)...)
			slices.Reverse(chain)
			files = append(files, chain...)
		}
	}
	return files
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".")
	return underscored(name)
}

// underscored gives a name one spelling, as the kernel does.
func underscored(name string) string { return strings.ReplaceAll(name, "-", "_") }
