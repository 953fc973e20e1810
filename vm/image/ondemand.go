package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// onDemandModules are patterns for the modules that a guest may load: those of containers, firewalls
// and disk images. No image has modules for our kernel, so they stay in each guest's memory, at 2.5 MiB.
var onDemandModules = []string{
	"net/netfilter/*", "net/netfilter/ipset/*", "net/ipv[46]/netfilter/*", "net/bridge/*", "net/xfrm/xfrm_user*",
	"net/ipv4/*_diag*", "net/unix/*", "net/netlink/*", "net/packet/*",
	"drivers/net/veth*", "drivers/net/dummy*", "drivers/net/tun*", "drivers/net/macvlan*", "drivers/net/ipvlan/ipvlan*", "drivers/net/vxlan/*",
	"drivers/block/loop*", "fs/overlayfs/*", "fs/squashfs/*", "fs/binfmt_misc*",
}

// gatherOnDemand puts those modules, what they depend on and modprobe's indexes in onDemandDir
// of root, where the kernel's package has been extracted with its dependencies.
func gatherOnDemand(ctx context.Context, root, release string) error {
	from, to := filepath.Join(root, "usr/lib/modules", release), filepath.Join(root, onDemandDir, "lib/modules", release)
	paths, err := readModuleList(filepath.Join(from, "modules.order"))
	if err != nil {
		return err
	}
	var names []string
	for name, path := range paths {
		if slices.ContainsFunc(onDemandModules, func(pattern string) bool {
			matches, _ := filepath.Match("kernel/"+pattern, path) // the patterns are valid
			return matches
		}) {
			names = append(names, name)
		}
	}
	modules, err := loadModules(ctx, from, names)
	if err != nil {
		return err
	}
	files := []string{"modules.order", "modules.builtin", "modules.builtin.modinfo"}
	for _, m := range modules {
		files = append(files, m.path)
	}
	for _, file := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(filepath.Join(to, file)), 0o755), os.Link(filepath.Join(from, file), filepath.Join(to, file))); err != nil {
			return err
		}
	}
	// The package's own depmod is used, so that the host needs none. An extracted root lacks /lib64.
	const loader = "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"
	if err := run(ctx, "coreutils", "chroot", root, loader, "/usr/sbin/depmod", "--basedir", "/"+onDemandDir, release); err != nil {
		return err
	}
	if aliases, err := os.ReadFile(filepath.Join(to, "modules.alias")); err != nil || !bytes.Contains(aliases, []byte("\nalias ")) {
		return fmt.Errorf("depmod could not read the modules in %s", to)
	}
	for _, unused := range []string{"modules.order", "modules.builtin.modinfo", "modules.symbols"} {
		err = errors.Join(err, os.Remove(filepath.Join(to, unused)))
	}
	return err
}
