package qemu

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"paddock/vm"
)

// deathWait bounds the wait for QEMU's last words, once its monitor has hung up.
const deathWait = 10 * time.Second

// An instance is one QEMU. It implements vm.VM.
type instance struct {
	spec    vm.Spec
	process *vm.Process
	monitor *monitor
	// saved is the device state, if it was taken since the guest last ran.
	saved []byte
}

func attach(ctx context.Context, spec vm.Spec, process *vm.Process, then func(*instance) error) (vm.VM, error) {
	i := &instance{spec: spec, process: process}
	var err error
	if i.monitor, err = dialMonitor(filepath.Join(spec.RunDir, monitorSocket)); err != nil {
		return nil, i.explain(ctx, err)
	}
	if err = i.run(ctx, "qmp_capabilities", "", nil); err == nil {
		err = then(i)
	}
	if err != nil {
		i.Close()
		return nil, err
	}
	return i, nil
}

func (i *instance) run(ctx context.Context, command, arguments string, file *os.File) error {
	_, err := i.monitor.call(ctx, command, arguments, file)
	return i.explain(ctx, err)
}

func (i *instance) query(ctx context.Context, command string) (s status, err error) {
	reply, err := i.monitor.call(ctx, command, "", nil)
	if err != nil {
		return s, i.explain(ctx, err)
	}
	err = json.Unmarshal(reply, &s)
	return s, err
}

// explain turns a lost connection into the reason why QEMU ended.
func (i *instance) explain(ctx context.Context, err error) error {
	if !errors.Is(err, errHungUp) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, deathWait)
	defer cancel()
	if death := i.process.Wait(ctx); errors.Is(death, vm.ErrNotRunning) {
		return death
	}
	return err
}

func (i *instance) State(ctx context.Context) (vm.State, error) {
	s, err := i.query(ctx, "query-status")
	if err != nil {
		return "", err
	}
	switch s.Status {
	case "running":
		return vm.Running, nil
	case "paused", "prelaunch", "finish-migrate", "postmigrate":
		return vm.Paused, nil
	}
	return "", fmt.Errorf("QEMU has stopped the guest, in the state %q", s.Status)
}

func (i *instance) Pause(ctx context.Context) error { return i.run(ctx, "stop", "", nil) }

func (i *instance) Resume(ctx context.Context) error {
	i.saved = nil
	return i.run(ctx, "cont", "", nil)
}

func (i *instance) Wait(ctx context.Context) error { return i.process.Wait(ctx) }

func (i *instance) Close() error { return i.monitor.conn.Close() }
