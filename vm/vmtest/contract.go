package vmtest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"paddock/vm"
)

// Contract tests a driver on real guests. It boots one, and restores the others
// from its snapshot.
func Contract(t *testing.T, driver vm.Driver) {
	// Nothing may depend on a path being short, plain or open to the VMM's user.
	dir := filepath.Join(Volume(t), "closed, with spaces", strings.Repeat("long", 50))
	must(t, os.MkdirAll(dir, 0o700))
	s := &suite{driver: &spy{Driver: driver}, dir: dir, boot: BootConfig(t, Small), template: filepath.Join(dir, "template")}
	if !s.run(t, "boot", testBoot) {
		return
	}
	for _, c := range []struct {
		name string
		test func(*rig)
	}{
		{"pause and resume", testPause},
		{"three generations", testGenerations},
		{"clones are apart", testClones},
		{"failed snapshot", testFailedSnapshot},
		{"bad snapshots are refused", testBadSnapshots},
		{"adoption", testAdoption},
		{"adoption in a snapshot", testAdoptionInSnapshot},
		{"VMM is confined", testConfinement},
		{"guest reaches nothing", testNetwork},
		{"memory limit", testMemoryLimit},
		{"rate limits", testRateLimits},
		{"VMM death", testDeath},
		{"guest panic", testPanic},
		{"destroy", testDestroy},
	} {
		// The boot is what makes the template, so a case that is run alone boots first.
		s.run(t, c.name, func(r *rig) {
			if _, err := vm.ReadSnapshotInfo(s.template); err != nil {
				testBoot(r)
			}
			c.test(r)
		})
	}
}

type suite struct {
	driver   *spy
	dir      string
	boot     vm.BootConfig
	template string // the snapshot of a booted guest
}

// A rig is one case's host.
type rig struct {
	*testing.T
	*suite
	ctx    context.Context
	config vm.Config
	host   *vm.Host
}

func (s *suite) run(t *testing.T, name string, test func(*rig)) bool {
	return t.Run(name, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*Patience)
		defer cancel()
		r := &rig{T: t, suite: s, ctx: ctx, config: vm.Config{Dir: filepath.Join(s.dir, name), Driver: s.driver}}
		r.host = Host(t, r.config)
		s.driver.afterSnapshot = nil
		test(r)
	})
}

// reopen replaces the host, as a worker's restart does, and adopts.
func (r *rig) reopen() []*vm.Machine {
	r.Helper()
	r.must(r.host.Close())
	host, err := vm.Open(r.config)
	r.must(err)
	r.Cleanup(func() { r.must(host.Close()) })
	r.host = host
	machines, err := host.Adopt(r.ctx)
	r.must(err)
	return machines
}

// restore returns a paused machine.
func (r *rig) restore(id, snapshot string) *vm.Machine {
	r.Helper()
	m, err := r.host.Restore(r.ctx, id, snapshot)
	r.must(err)
	r.wantState(m, vm.Paused)
	return m
}

// start returns a running machine, whose host name is its ID.
func (r *rig) start(id, snapshot string) *vm.Machine {
	r.Helper()
	m := r.restore(id, snapshot)
	r.must(m.Resume(r.ctx))
	r.must(m.Prepare(r.ctx, vm.Identity{Hostname: id, Restored: true}))
	return m
}

func (r *rig) snapshot(m *vm.Machine, name string, resume bool) string {
	r.Helper()
	dir := filepath.Join(r.config.Dir, name)
	_, err := m.Snapshot(r.ctx, dir, resume)
	r.must(err)
	return dir
}

func (r *rig) must(err error) {
	r.Helper()
	must(r.T, err)
}

func (r *rig) wantError(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got the error %v, want %q", err, want)
	}
}

func (r *rig) wantState(m *vm.Machine, want vm.State) {
	r.Helper()
	if got, err := m.State(r.ctx); got != want || err != nil {
		r.Fatalf("machine %s is %q (%v), want %q", m.ID(), got, err, want)
	}
}

func (r *rig) wantOutput(m *vm.Machine, script, want string) {
	r.Helper()
	if got := Run(r.T, m, script); got != want {
		r.Fatalf("in %s, %s\ngave %q, want %q", m.ID(), script, got, want)
	}
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

// spy notes what a driver is given, and injects faults.
type spy struct {
	vm.Driver
	specs         sync.Map // by ID
	afterSnapshot func(context.Context) error
}

func (s *spy) spec(id string) vm.Spec {
	spec, _ := s.specs.Load(id)
	return spec.(vm.Spec)
}

func (s *spy) Restore(ctx context.Context, spec vm.Spec, dir string) (vm.VM, error) {
	s.specs.Store(spec.ID, spec)
	restored, err := s.Driver.Restore(ctx, spec, dir)
	return spiedVM{restored, s}, err
}

func (s *spy) Boot(ctx context.Context, spec vm.Spec, kernel, initramfs string) (vm.VM, error) {
	s.specs.Store(spec.ID, spec)
	return s.Driver.Boot(ctx, spec, kernel, initramfs)
}

type spiedVM struct {
	vm.VM
	spy *spy
}

func (v spiedVM) Snapshot(ctx context.Context, dir string) error {
	if err := v.VM.Snapshot(ctx, dir); err != nil || v.spy.afterSnapshot == nil {
		return err
	}
	return v.spy.afterSnapshot(ctx)
}
