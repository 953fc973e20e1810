// Package drivers chooses the VM driver for a host, and says why.
package drivers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"paddock/vm"
	"paddock/vm/firecracker"
	"paddock/vm/firecracker/release"
	"paddock/vm/qemu"
)

// The values of Options.Name.
const (
	Auto        = "auto"
	Firecracker = firecracker.Name
	QEMU        = "qemu"
)

// Options is what the operator asked for.
type Options struct {
	// Name is Auto, Firecracker or QEMU. Empty means Auto.
	Name string
	// FirecrackerDir holds the operator's own binaries. If it is set, no others are used.
	FirecrackerDir string
	// CacheDir is where downloaded binaries are kept.
	CacheDir string
	// Download lets Choose fetch the pinned release, if it is wanted and not in CacheDir.
	Download bool
	// FullSnapshots is as in firecracker.Options.
	FullSnapshots bool
}

// BinariesDir is where Firecracker's binaries are looked for, or "" for nowhere.
func (o Options) BinariesDir() string {
	if o.FirecrackerDir != "" || o.CacheDir == "" {
		return o.FirecrackerDir
	}
	return release.Dir(o.CacheDir)
}

// Choice is a driver that is ready for use.
type Choice struct {
	Driver vm.Driver
	// Reason says, in a line for the operator, which driver this is and why.
	Reason string
	// Emulated means that guests run without KVM: slowly, and behind no security boundary.
	Emulated bool
}

// Choose returns the driver that o names, or an error that gives the fix. Auto
// is Firecracker where KVM is usable and the binaries can be had, else QEMU.
func Choose(ctx context.Context, o Options) (Choice, error) {
	return chooser{kvm: vm.KVMUsable(), releaseURL: release.OfficialURL, newQEMU: newQEMU}.choose(ctx, o)
}

type qemuDriver interface {
	vm.Driver
	WhyEmulated() error
}

func newQEMU(ctx context.Context) (qemuDriver, error) { return qemu.New(ctx) }

// chooser holds what differs between hosts.
type chooser struct {
	kvm        error // why KVM is not usable
	releaseURL string
	newQEMU    func(context.Context) (qemuDriver, error)
}

func (c chooser) choose(ctx context.Context, o Options) (Choice, error) {
	switch cmp.Or(o.Name, Auto) {
	case QEMU:
		return c.qemu(ctx, "it was asked for")
	case Firecracker:
		choice, err := c.firecracker(ctx, o, "it was asked for")
		if err != nil {
			return Choice{}, fmt.Errorf("the firecracker driver cannot run here, because %w (--driver qemu runs anywhere)", err)
		}
		return choice, nil
	case Auto:
		choice, unfit := c.firecracker(ctx, o, "KVM is usable")
		if unfit == nil {
			return choice, nil
		}
		if err := ctx.Err(); err != nil {
			return Choice{}, err
		}
		choice, err := c.qemu(ctx, unfit.Error())
		if err != nil {
			return Choice{}, fmt.Errorf("%w; nor can Firecracker run, because %w", err, unfit)
		}
		return choice, nil
	}
	return Choice{}, fmt.Errorf("there is no driver %q: use %s, %s or %s", o.Name, Auto, Firecracker, QEMU)
}

func (c chooser) qemu(ctx context.Context, why string) (Choice, error) {
	driver, err := c.newQEMU(ctx)
	if err != nil {
		return Choice{}, err
	}
	noKVM := driver.WhyEmulated()
	if noKVM == nil {
		return Choice{Driver: driver, Reason: "QEMU on KVM, because " + why}, nil
	}
	if !strings.Contains(why, noKVM.Error()) {
		why += "; " + noKVM.Error()
	}
	return Choice{Driver: driver, Reason: "QEMU, emulated, because " + why, Emulated: true}, nil
}

func (c chooser) firecracker(ctx context.Context, o Options, why string) (Choice, error) {
	if c.kvm != nil {
		return Choice{}, fmt.Errorf("KVM is not usable: %w", c.kvm)
	}
	const fix = "give --firecracker-dir a folder with the static `firecracker` and `jailer` of release " + release.Version
	options := firecracker.Options{Dir: o.BinariesDir(), FullSnapshots: o.FullSnapshots}
	if options.Dir == "" {
		return Choice{}, errors.New("there is no Firecracker: " + fix)
	}
	driver, err := firecracker.New(options)
	if errors.Is(err, fs.ErrNotExist) && o.Download && o.FirecrackerDir == "" {
		if err := release.Install(ctx, c.releaseURL, o.CacheDir); err != nil {
			return Choice{}, fmt.Errorf("the download of Firecracker failed (%w): try again, or %s", err, fix)
		}
		driver, err = firecracker.New(options)
	}
	if err != nil {
		return Choice{}, fmt.Errorf("there is no usable Firecracker in %s (%w): %s", options.Dir, err, fix)
	}
	return Choice{Driver: driver, Reason: fmt.Sprintf("Firecracker %s from %s, because %s", driver.Version(), options.Dir, why)}, nil
}
