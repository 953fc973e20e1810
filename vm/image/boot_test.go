package image_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"paddock/vm"
	"paddock/vm/vmtest"
)

// The disk holds one program, and no library, user or folder of the system's.
func TestBusyboxAloneBootsAndLoadsModules(t *testing.T) {
	vmtest.Need(t, "busybox", "mkfs.ext4")
	host := vmtest.Host(t, vm.Config{Driver: vmtest.QEMU(t), Dir: vmtest.Volume(t)})
	config := vmtest.BootConfig(t, vmtest.Small)
	config.Disk = filepath.Join(t.TempDir(), "disk")
	build := exec.CommandContext(t.Context(), "sh", "-ec", `mkdir bin; cp "$(command -v busybox)" bin
chroot . /bin/busybox --install -s /bin; mkfs.ext4 -q -b 4096 -d . "$0" 32M`, config.Disk)
	build.Dir = t.TempDir()
	if err := os.Chmod(build.Dir, 0o755); err != nil {
		t.Fatal(err)
	}
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	ctx, cancel := context.WithTimeout(t.Context(), vmtest.Patience)
	defer cancel()
	m, err := host.Boot(ctx, "busybox", config)
	if err == nil {
		err = m.Prepare(ctx, vm.Identity{Hostname: "small"})
	}
	if err != nil {
		t.Fatal(err)
	}
	if got := vmtest.Run(t, m, "hostname; grep -c -e overlay -e bridge /proc/modules; true"); got != "small\n0" {
		t.Errorf("before anything asked for a module: %q", got)
	}
	loaded := vmtest.Run(t, m, `set -e; cd /tmp; mkdir lower upper work both; echo below >lower/file
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay both; cat both/file
ip link add switch type bridge; : </dev/net/tun; cut -d' ' -f1 /proc/modules`)
	for _, want := range []string{"below", "overlay", "bridge", "stp", "tun"} {
		if !strings.Contains(loaded+"\n", want+"\n") {
			t.Errorf("no %s in\n%s", want, loaded)
		}
	}
}
