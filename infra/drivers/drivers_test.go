package drivers

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"paddock/vm"
	"paddock/vm/firecracker/release"
	"paddock/vm/firecracker/release/releasetest"
)

// standInQEMU is never run: these tests are about the choice.
type standInQEMU struct {
	vm.Driver
	noKVM error
}

func (standInQEMU) Name() string { return QEMU }

func (q standInQEMU) WhyEmulated() error { return q.noKVM }

func (q standInQEMU) find(context.Context) (qemuDriver, error) { return q, nil }

var errNoKVM = errors.New("turn on virtualization")

func TestChoose(t *testing.T) {
	archive := releasetest.Archive(t, releasetest.Entries())
	own := releasetest.Binaries(t, t.TempDir(), "1.17.2")
	old := releasetest.Binaries(t, t.TempDir(), "1.9.0")

	for _, c := range []struct {
		name            string
		options         Options
		kvm             error
		cached, tampers bool
		driver          string // empty if Choose must fail
		says            string
		downloads       int32
	}{
		{name: "own binaries", options: Options{FirecrackerDir: own, Download: true}, cached: true, driver: Firecracker, says: "Firecracker 1.17.2 from " + own},
		{name: "cached", options: Options{Name: Auto, Download: true}, cached: true, driver: Firecracker, says: "KVM is usable"},
		{name: "downloaded", options: Options{Download: true}, driver: Firecracker, says: "Firecracker 1.16.1", downloads: 1},
		{name: "download not allowed", driver: QEMU, says: "QEMU on KVM, because there is no usable Firecracker"},
		{name: "failed download", options: Options{Download: true}, tampers: true, driver: QEMU, says: "the published one is", downloads: 1},
		{name: "own binaries too old", options: Options{FirecrackerDir: old, Download: true}, cached: true, driver: QEMU, says: "is version 1.9.0"},
		{name: "no KVM", options: Options{Download: true}, kvm: errNoKVM, driver: QEMU, says: "QEMU, emulated, because KVM is not usable: turn on"},
		{name: "QEMU by name", options: Options{Name: QEMU, Download: true}, driver: QEMU, says: "it was asked for"},
		{name: "QEMU by name with no KVM", options: Options{Name: QEMU}, kvm: errNoKVM, driver: QEMU, says: "emulated, because it was asked for; turn on"},
		{name: "Firecracker by name", options: Options{Name: Firecracker, Download: true}, driver: Firecracker, says: "it was asked for", downloads: 1},
		{name: "Firecracker with no KVM", options: Options{Name: Firecracker, Download: true}, kvm: errNoKVM, says: "turn on virtualization"},
		{name: "Firecracker from an empty folder", options: Options{Name: Firecracker, FirecrackerDir: t.TempDir(), Download: true}, says: "give --firecracker-dir"},
		{name: "Firecracker with a failed download", options: Options{Name: Firecracker, Download: true}, tampers: true, says: "download of Firecracker failed", downloads: 1},
		{name: "unknown name", options: Options{Name: "xen"}, says: `no driver "xen"`},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.options.CacheDir = t.TempDir()
			if c.cached {
				releasetest.Binaries(t, release.Dir(c.options.CacheDir), release.Version)
			}
			var downloads atomic.Int32
			url := releasetest.Serve(t, releasetest.Checksum(archive), func(w http.ResponseWriter, _ *http.Request) {
				downloads.Add(1)
				_, _ = w.Write(archive)
				if c.tampers {
					_, _ = w.Write([]byte{0})
				}
			})

			choice, err := chooser{kvm: c.kvm, releaseURL: url, newQEMU: standInQEMU{noKVM: c.kvm}.find}.choose(t.Context(), c.options)
			driver, said := "", choice.Reason
			if err != nil {
				said = err.Error()
			} else {
				driver = choice.Driver.Name()
			}
			if driver != c.driver || !strings.Contains(said, c.says) {
				t.Errorf("chose %q and said %q; want %q and %q", driver, said, c.driver, c.says)
			}
			if want := c.driver == QEMU && c.kvm != nil; choice.Emulated != want {
				t.Errorf("Emulated = %v", choice.Emulated)
			}
			if got := downloads.Load(); got != c.downloads {
				t.Errorf("%d downloads, want %d", got, c.downloads)
			}
		})
	}
}

func TestWithNeitherDriverBothReasonsAreGiven(t *testing.T) {
	errNoQEMU := errors.New("install QEMU")
	c := chooser{kvm: errNoKVM, newQEMU: func(context.Context) (qemuDriver, error) { return nil, errNoQEMU }}
	if _, err := c.choose(t.Context(), Options{}); !errors.Is(err, errNoQEMU) || !errors.Is(err, errNoKVM) {
		t.Errorf("choose = %v", err)
	}
}

func TestAnInterruptedDownloadIsNoReasonForQEMU(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	url := releasetest.Serve(t, releasetest.Checksum(nil), func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	_, err := chooser{releaseURL: url, newQEMU: standInQEMU{}.find}.choose(ctx, Options{CacheDir: t.TempDir(), Download: true})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("choose = %v", err)
	}
}
