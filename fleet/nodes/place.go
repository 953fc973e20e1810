package nodes

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/nodes/internal/queries"
	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/vm"
)

// maxReserveAttempts is how many nodes may fill up under one placement before it gives up.
const maxReserveAttempts = 100

// CodeNoCapacity is the code of the fault that says that every node that would do is full.
const CodeNoCapacity = "no_capacity"

// Need is the room that some VMs of one size need, all on one node.
type Need struct {
	Size  vm.Size
	Count int
	// Compat and HostKernel are those of the snapshot to restore: the first is
	// required and the second preferred. Both are empty for a boot.
	Compat, HostKernel string
	Only               id.Node // if set, no other node will do
	Prefer             id.Node // likely to have the snapshot cached
	// Snapshot is what the VMs start from. A node with a pool of it is preferred, then one with
	// PreferCompat, which need not boot its disk, then one that has it cached, then the least loaded.
	Snapshot     id.Snapshot
	PreferCompat string
}

// diskMiB counts a VM's memory too, since that is a file while it runs or is captured.
func (n Need) diskMiB() int { return n.Size.DiskMiB + n.Size.MemoryMiB }

// within reports whether one of the VMs would fit the node, were it empty.
func (n Need) within(node Node) bool {
	return n.Size.VCPUs <= node.VCPUs && int64(n.Size.MemoryMiB+node.OverheadMiB) <= node.MemoryMiB && int64(n.diskMiB()) <= node.DiskMiB
}

// Reservation is the room held for one VM. The zero value holds none.
type Reservation struct {
	Node               id.Node
	MemoryMiB, DiskMiB int
}

// Placement is where a Need was met.
type Placement struct {
	Each      Reservation // held Count times
	BaseBuild string
	Compat    string
}

// Place reserves room within tx, and keeps the chosen node's row locked until
// tx ends. If there is none, the fault says why.
func Place(ctx context.Context, tx pgx.Tx, need Need) (Placement, error) {
	row, err := reserve(ctx, tx, queries.ReserveParams{
		Count: int64(need.Count), Vcpus: int64(need.Size.VCPUs), MemoryMib: int64(need.Size.MemoryMiB), DiskMib: int64(need.diskMiB()),
		Compat: need.Compat, HostKernel: need.HostKernel, OnlyNode: string(need.Only), PreferNode: string(need.Prefer),
		Snapshot: string(need.Snapshot), PreferCompat: need.PreferCompat,
		WantsPool: need.Compat+need.PreferCompat+string(need.Snapshot) == "" && need.Size == workerpb.BaseSize, LeaseSeconds: workerpb.Lease.Seconds(),
	})
	if errors.Is(err, pgx.ErrNoRows) {
		all, pin, err := listFor(ctx, queries.New(tx), "")
		if err != nil {
			return Placement{}, err
		}
		return Placement{}, whyNoRoom(all, pin, need)
	}
	each := Reservation{Node: id.Node(row.ID), MemoryMiB: need.Size.MemoryMiB + int(row.OverheadMib), DiskMiB: need.diskMiB()}
	return Placement{Each: each, BaseBuild: row.BaseBuild, Compat: row.Compat}, err
}

// reserve tries the best node, and chooses again if that has filled up meanwhile.
// The savepoint frees its lock, since two transactions that each held one node and
// waited for the next could deadlock.
func reserve(ctx context.Context, tx pgx.Tx, need queries.ReserveParams) (row queries.ReserveRow, err error) {
	if _, err := tx.Exec(ctx, "SAVEPOINT reserve"); err != nil {
		return row, err
	}
	for range maxReserveAttempts {
		if row, err = queries.New(tx).Reserve(ctx, need); err != nil || row.Reserved {
			return row, err
		}
		if _, err := tx.Exec(ctx, "ROLLBACK TO reserve"); err != nil {
			return row, err
		}
	}
	return row, pgx.ErrNoRows
}

// Release gives a reservation back, within tx.
func Release(ctx context.Context, tx pgx.Tx, r Reservation) error {
	return queries.New(tx).Release(ctx, queries.ReleaseParams{ID: r.Node, MemoryMib: int64(r.MemoryMiB), DiskMib: int64(r.DiskMiB)})
}

// whyNoRoom applies placement's conditions one by one, and names the first that
// leaves no node.
func whyNoRoom(candidates []Node, pin map[string]string, need Need) error {
	size := need.Size
	conditions := []struct {
		holds func(Node) bool
		fault *fault.Error
	}{{
		func(n Node) bool {
			return need.Only == "" && n.Takes(nil) || need.Only == n.ID && n.Live() && !n.Revoked
		},
		fault.New(fault.Unavailable, "no_worker", "no worker that could take this is connected and open"),
	}, {
		func(n Node) bool { return n.has(pin) },
		fault.New(fault.Unavailable, "no_worker", "no worker with the labels that this tenant is pinned to is connected and open"),
	}, {
		func(n Node) bool {
			return need.Compat == "" || need.Compat == n.Compat || slices.Contains(n.OlderCompats, need.Compat)
		},
		fault.New(fault.Conflict, "snapshot_incompatible",
			"no worker can restore this snapshot's memory, which needs %q; set from_disk to boot from its disk alone", need.Compat),
	}, {
		need.within,
		fault.New(fault.Invalid, "size_impossible",
			"no worker is large enough for %d vCPUs, %d MiB of memory and %d MiB of disk", size.VCPUs, size.MemoryMiB, size.DiskMiB),
	}, {
		func(n Node) bool { return !n.DiskLow },
		fault.New(fault.NoSpace, "host_disk_full", "the worker's disk is nearly full, so it starts no sandbox").Retry(),
	}}
	for _, condition := range conditions {
		candidates = slices.DeleteFunc(candidates, func(n Node) bool { return !condition.holds(n) })
		if len(candidates) == 0 {
			return condition.fault
		}
	}
	return fault.New(fault.Unavailable, CodeNoCapacity,
		"no worker has room for %d more of %d MiB of memory and %d MiB of disk; delete or suspend a sandbox, or try later",
		need.Count, size.MemoryMiB, size.DiskMiB)
}

// Probe is Place, but reserves nothing and leaves nothing locked.
func Probe(ctx context.Context, tx pgx.Tx, need Need) error {
	trial, err := tx.Begin(ctx)
	if err != nil {
		return err
	}
	_, err = Place(ctx, trial, need)
	return cmp.Or(trial.Rollback(ctx), err)
}
