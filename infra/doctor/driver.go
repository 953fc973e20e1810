package doctor

import (
	"context"
	"errors"
	"io/fs"

	"paddock/infra/drivers"
	"paddock/vm/firecracker/release"
)

func (o Options) driverOptions() drivers.Options {
	return drivers.Options{Name: drivers.Auto, FirecrackerDir: o.FirecrackerDir, CacheDir: o.CacheDir}
}

func checkKVM(unusable error) Check {
	switch {
	case unusable == nil:
		return pass("kvm", "usable")
	case errors.Is(unusable, fs.ErrPermission):
		return warn("kvm", "the CPU supports it, but this user may not open /dev/kvm", "run the doctor as root, as Paddock runs")
	}
	return warn("kvm", "not usable, so guests are emulated: slowly, and behind no security boundary", unusable.Error())
}

func checkBinaries(ctx context.Context, o Options, kvmUsable bool) Check {
	const (
		name = "firecracker"
		own  = "give --firecracker-dir a folder with the static `firecracker` and `jailer` of release " + release.Version
	)
	dir := o.driverOptions().BinariesDir()
	binaries, err := release.Binaries{}, fs.ErrNotExist
	if dir != "" {
		binaries, err = release.Inspect(ctx, dir)
	}
	switch absent := errors.Is(err, fs.ErrNotExist) && o.FirecrackerDir == ""; {
	case absent && !kvmUsable:
		return pass(name, "not installed, and of no use without KVM")
	case absent:
		return warn(name, "not installed", "`make dev` downloads it; or "+own)
	case err != nil:
		return warn(name, err.Error(), own)
	case binaries.Version != release.Version:
		return warn(name, "version "+binaries.Version+" in "+dir+"; Paddock is tested with "+release.Version, own)
	}
	return pass(name, "version "+binaries.Version+" in "+dir+", statically linked")
}

// checkDriver says what `--driver auto` takes with what is installed now.
func (h host) checkDriver(ctx context.Context, o Options) (check Check, needsQEMU bool) {
	const name = "driver"
	choice, err := h.choose(ctx, o.driverOptions())
	switch {
	case err != nil:
		return fail(name, err.Error(), "install QEMU, or see to the checks kvm and firecracker"), true
	case choice.Driver.Name() != drivers.Firecracker:
		return warn(name, "auto takes "+choice.Reason, "for production, see to the checks kvm and firecracker"), true
	}
	// Where it cannot reflink, the jails are on an image that is mounted as they need.
	if err := h.jails(o.DataDir); err != nil && h.reflinks(o.DataDir) {
		return fail(name, "auto takes Firecracker, whose jails cannot be made in "+o.DataDir, err.Error()), false
	}
	return pass(name, "auto takes "+choice.Reason), false
}
