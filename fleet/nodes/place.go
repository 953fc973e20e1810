package nodes

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/nodes/internal/queries"
	"paddock/fleet/workerpb"
	"paddock/tenants/db"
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
	// The VMs start from one of Snapshots, or with Base from base's. A node with a pool of it is preferred, then
	// one with PreferCompat, which need not boot its disk, then one that has it cached, then the least loaded.
	Snapshots    []id.Snapshot
	Base         bool
	PreferCompat string
}

// diskMiB counts a VM's memory too, since that is a file while it runs or is captured.
func (n Need) diskMiB() int { return n.Size.DiskMiB + n.Size.MemoryMiB }

// within reports whether one of the VMs would fit the node, were it empty.
func (n Need) within(node Node) bool {
	return n.Size.VCPUs <= node.VCPUs && int64(n.Size.MemoryMiB+node.OverheadMiB) <= node.MemoryMiB && int64(n.diskMiB()) <= node.DiskMiB
}

// reaches reports whether a node is connected, and open to the need.
func (n Need) reaches(node *Node) bool {
	return n.Only == "" && node.Takes(nil) || n.Only == node.ID && node.Live() && !node.Revoked
}

func (n Need) restoresOn(node *Node) bool {
	return n.Compat == "" || n.Compat == node.Compat || slices.Contains(node.OlderCompats, n.Compat)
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
func (r *Registry) Place(ctx context.Context, tx pgx.Tx, need Need) (_ Placement, err error) {
	q, w := queries.New(tx), &wish{Need: need}
	if w.cached, err = caching(ctx, q, need.Snapshots); err != nil {
		return Placement{}, err
	}
	// Going back to this frees the lock of a node that has filled up, since two
	// transactions that each held one node and waited for the next could deadlock.
	if _, err := db.Later(tx).Exec(ctx, "SAVEPOINT reserve"); err != nil {
		return Placement{}, err
	}
	// Few tenants are pinned, so the first try goes without the pin, and the second with it.
	for try := range maxReserveAttempts {
		node, proposed := Node{}, false
		if try < 2 {
			node, proposed = r.view.take(w)
		}
		if !proposed {
			if node, err = r.chooseAfresh(ctx, q, w); err != nil {
				return Placement{}, err
			}
		}
		if placement, err := reserve(ctx, q, node.ID, need); !errors.Is(err, pgx.ErrNoRows) {
			return placement, err
		}
		if _, err := db.Later(tx).Exec(ctx, "ROLLBACK TO reserve"); err != nil {
			return Placement{}, err
		}
		if w.pin, err = pinOf(ctx, q, ""); err != nil {
			return Placement{}, err
		}
	}
	return Placement{}, need.errFull()
}

func caching(ctx context.Context, q *queries.Queries, snapshots []id.Snapshot) ([]id.Node, error) {
	if len(snapshots) == 0 {
		return nil, nil
	}
	ids := make([]string, len(snapshots))
	for i, snapshot := range snapshots {
		ids[i] = string(snapshot)
	}
	found, err := q.Caching(ctx, ids)
	slices.Sort(found)
	return found, err
}

// chooseAfresh reads the nodes. If none will do, its fault says why.
func (r *Registry) chooseAfresh(ctx context.Context, q *queries.Queries, w *wish) (Node, error) {
	all, err := list(ctx, q)
	if err != nil {
		return Node{}, err
	}
	r.view.set(all)
	if best := w.choose(all); best != nil {
		return *best, nil
	}
	pin, err := pinOf(ctx, q, "")
	return Node{}, cmp.Or(err, whyNoRoom(all, pin, w.Need))
}

func reserve(ctx context.Context, q *queries.Queries, node id.Node, need Need) (Placement, error) {
	row, err := q.Reserve(ctx, queries.ReserveParams{
		ID: node, Count: int64(need.Count), Vcpus: int64(need.Size.VCPUs), MemoryMib: int64(need.Size.MemoryMiB), DiskMib: int64(need.diskMiB()),
		Compat: need.Compat, EvenClosed: need.Only != "", LeaseSeconds: workerpb.Lease.Seconds(),
	})
	if err != nil {
		return Placement{}, err
	}
	each := Reservation{Node: node, MemoryMiB: need.Size.MemoryMiB + int(row.OverheadMib), DiskMiB: need.diskMiB()}
	return Placement{Each: each, BaseBuild: row.BaseBuild, Compat: row.Compat}, nil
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
		func(n Node) bool { return need.reaches(&n) },
		fault.New(fault.Unavailable, "no_worker", "no worker that could take this is connected and open"),
	}, {
		func(n Node) bool { return n.has(pin) },
		fault.New(fault.Unavailable, "no_worker", "no worker with the labels that this tenant is pinned to is connected and open"),
	}, {
		func(n Node) bool { return need.restoresOn(&n) },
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
	return need.errFull()
}

func (n Need) errFull() error {
	return fault.New(fault.Unavailable, CodeNoCapacity,
		"no worker has room for %d more of %d MiB of memory and %d MiB of disk; delete or suspend a sandbox, or try later",
		n.Count, n.Size.MemoryMiB, n.Size.DiskMiB)
}

// Probe returns the fault that Place would, but reserves and locks nothing.
func Probe(ctx context.Context, tx pgx.Tx, need Need) error {
	all, pin, err := listFor(ctx, queries.New(tx), "")
	if err == nil && (&wish{Need: need, pin: pin}).choose(all) == nil {
		return whyNoRoom(all, pin, need)
	}
	return err
}
