package stack

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"paddock/infra/drivers"
	"paddock/infra/postgres/pgtest"
	"paddock/vm/vmtest"
)

// Dev is a `paddock dev` with a data folder and an address of its own.
type Dev struct {
	*Process
	URL, Data string
}

// NewDev returns an instance that has yet to be started. It uses Firecracker
// from firecrackerDir, or QEMU if that is empty.
func NewDev(t testing.TB, firecrackerDir string, args ...string) *Dev {
	t.Helper()
	pgtest.Require(t)
	driver := drivers.Options{Name: drivers.Firecracker, FirecrackerDir: firecrackerDir}
	if firecrackerDir == "" {
		driver.Name = drivers.QEMU
		vmtest.QEMU(t)
	}
	vmtest.BootConfig(t, vmtest.Small) // builds the images, with no limit of time
	dir, listen := t.TempDir(), FreeAddress(t)
	d := &Dev{URL: "http://" + listen, Data: filepath.Join(dir, "data folder")}
	d.Process = &Process{
		log:  filepath.Join(dir, "dev.log"),
		args: slices.Concat([]string{"dev", "--data", d.Data, "--listen", listen, "--driver", driver.Name, "--firecracker-dir", firecrackerDir}, args),
		// A killed instance leaves its env file, so that is no sign.
		ready: func() error {
			if log := d.Log(); strings.LastIndex(log, "Paddock is ready") < d.logStart {
				return errors.New("it has not said so")
			}
			return nil
		},
	}
	t.Cleanup(func() {
		if err := errors.Join(d.stop(stopSignal), sweep(d.WorkerData(), driver)); err != nil {
			t.Error(err)
		}
	})
	d.showOnFailure(t)
	return d
}

// WorkerData is the folder of the instance's worker.
func (d *Dev) WorkerData() string { return filepath.Join(d.Data, "worker") }

// Env returns the variables of the file that the running instance wrote.
func (d *Dev) Env(t testing.TB) map[string]string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(d.Data, "env"))
	if err != nil {
		t.Fatal(err)
	}
	env := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		env[name] = value
	}
	return env
}

// Tenant returns the tenant "dev". Its sandboxes are left to the instance's own stop.
func (d *Dev) Tenant(t testing.TB) *Tenant {
	t.Helper()
	env := d.Env(t)
	return newTenant(t, env["PADDOCK_URL"], env["PADDOCK_API_KEY"])
}
