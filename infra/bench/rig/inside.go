package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"paddock/vm/guestclient"
	"paddock/vm/guestpb"
	"paddock/vm/network"
)

// A baseline needs the very snapshot or VM that the platform uses, which no API
// gives away. This file holds all that the rig knows of where the worker keeps them.

const workerMachinesDir = "machines"

// SnapshotDir returns the worker's cached copy of the snapshot that a sandbox
// last started from, or was last stored as.
func (p *Paddock) SnapshotDir(ctx context.Context, sandbox string) (string, error) {
	var snapshot string
	if err := p.db.System().QueryRow(ctx, `SELECT snapshot_id FROM sandboxes WHERE id = $1`, sandbox).Scan(&snapshot); err != nil {
		return "", fmt.Errorf("find the snapshot of %s: %w", sandbox, err)
	}
	return findOne(p.volume.Path(), filepath.Join("cache", "boot-*", snapshot+".*", "files"))
}

// Uncache removes that copy, so that the next wake downloads it.
func (p *Paddock) Uncache(ctx context.Context, sandbox string) error {
	dir, err := p.SnapshotDir(ctx, sandbox)
	if err != nil {
		return err
	}
	return os.RemoveAll(filepath.Dir(dir))
}

// Agent returns a client that reaches a running sandbox's agent from inside the
// VM's network namespace, past server and worker.
func (p *Paddock) Agent(sandbox string) (*guestclient.Client, error) {
	data, err := os.ReadFile(filepath.Join(p.config.Roles.Worker.Data, "sandboxes", sandbox+".json"))
	if err != nil {
		return nil, err
	}
	var record struct {
		Machine string `json:"machine"`
	}
	if err := json.Unmarshal(data, &record); err != nil {
		return nil, err
	}
	pin, err := findOne("/run/paddock", filepath.Join("*", record.Machine, "netns"))
	if err != nil {
		return nil, err
	}
	agent := netip.AddrPortFrom(netip.MustParseAddr(guestpb.GuestAddr), guestpb.AgentPort)
	return guestclient.New(func(ctx context.Context) (net.Conn, error) { return network.At(pin).Dial(ctx, agent) }), nil
}

// findOne returns the one path under root that matches a pattern. root is not a pattern.
func findOne(root, pattern string) (string, error) {
	found, err := fs.Glob(os.DirFS(root), pattern)
	if err != nil {
		return "", err
	}
	if len(found) != 1 {
		return "", fmt.Errorf("%s has %d matches of %s, not one", root, len(found), pattern)
	}
	return filepath.Join(root, found[0]), nil
}
