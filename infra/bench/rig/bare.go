package rig

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"paddock/fleet/access"
	"paddock/vm"
	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
)

// Bare runs machines with nothing but the driver and the guest's agent.
type Bare struct {
	host      *vm.Host
	snapshots string
}

// Start restores a snapshot, resumes it, and prepares it as a worker does.
func (b *Bare) Start(ctx context.Context, snapshotDir string) (*vm.Machine, error) {
	id := strings.ToLower(rand.Text()[:16])
	machine, err := b.host.Restore(ctx, id, snapshotDir)
	if err != nil {
		return nil, err
	}
	if err = machine.Resume(ctx); err == nil {
		err = machine.Prepare(ctx, vm.Identity{Hostname: id, Env: map[string]string{}, Restored: true})
	}
	if err != nil {
		return nil, errors.Join(err, b.Destroy(machine))
	}
	return machine, nil
}

// Destroy removes a machine.
func (b *Bare) Destroy(machine *vm.Machine) error {
	return b.host.Destroy(context.Background(), machine.ID())
}

// Snapshot takes a snapshot of a running machine and throws it away. It returns
// how long the machine stood still.
func (b *Bare) Snapshot(ctx context.Context, machine *vm.Machine) (time.Duration, error) {
	dir := filepath.Join(b.snapshots, rand.Text())
	stopped, err := machine.Snapshot(ctx, dir, true)
	if err != nil {
		return 0, err
	}
	return stopped, errors.Join(machine.Prepare(ctx, vm.Identity{}), os.RemoveAll(dir))
}

// Ask sends an agent the request that the API's exec sends, and returns the command's output.
func Ask(ctx context.Context, agent *guestclient.Client, command string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, access.DefaultExecTimeout)
	defer cancel()
	events, err := agent.Run(ctx, &guestpb.StartRequest{Id: rand.Text(), Command: command, TimeoutMs: uint64(access.DefaultExecTimeout.Milliseconds())})
	if err != nil {
		return "", err
	}
	defer events.Close()
	var output []byte
	var exit *guestpb.Exit
	for events.Receive() {
		if output = append(output, events.Msg().GetStdout()...); len(output) > access.MaxExecOutputBytes {
			return "", fmt.Errorf("%q wrote too much", command)
		}
		if ended := events.Msg().GetExit(); ended != nil {
			exit = ended
		}
	}
	if err := events.Err(); err != nil {
		return "", err
	}
	if exit == nil || exit.GetExitCode() != 0 {
		return "", fmt.Errorf("%q did not succeed: %v", command, exit)
	}
	return string(output), nil
}
