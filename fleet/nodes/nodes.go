// Package nodes knows the workers: what each has reported, where a sandbox
// fits, and how to reach each one.
package nodes

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"paddock/fleet/nodes/internal/queries"
	"paddock/fleet/workerpb"
	"paddock/tenants/db"
	"paddock/tenants/id"
	"paddock/vm"
)

// Node is a worker's host, as of its last heartbeat.
type Node struct {
	ID                id.Node
	Address           string
	Compat            string // snapshots with this key restore here
	BaseBuild         string
	VCPUs             int
	MemoryMiB         int64
	DiskMiB           int64
	OverheadMiB       int // the memory that each VM takes beyond its guest's
	ReservedMemoryMiB int64
	ReservedDiskMiB   int64
	DiskLow           bool
	Pooled            int
	Silence           time.Duration // since that heartbeat
}

// Live reports whether the node's lease holds.
func (n Node) Live() bool { return n.Silence < workerpb.Lease }

func newNode(row queries.Node, silence pgtype.Interval) Node {
	return Node{
		ID: row.ID, Address: row.Address, Compat: row.Compat, BaseBuild: row.BaseBuild,
		VCPUs: int(row.Vcpus), MemoryMiB: row.MemoryMib, DiskMiB: row.DiskMib, OverheadMiB: int(row.OverheadMib),
		ReservedMemoryMiB: row.ReservedMemoryMib, ReservedDiskMiB: row.ReservedDiskMib,
		DiskLow: row.DiskLow, Pooled: int(row.Pooled),
		Silence: time.Duration(silence.Days)*24*time.Hour + time.Duration(silence.Microseconds)*time.Microsecond,
	}
}

// Registry is one server's view of the nodes.
type Registry struct {
	q         *queries.Queries
	tlsConfig func(id.Node) *tls.Config

	mu      sync.Mutex
	clients map[id.Node]client
}

// NewRegistry returns the registry kept in database. tlsConfig gives the
// configuration that accepts only the named node.
func NewRegistry(database *db.DB, tlsConfig func(id.Node) *tls.Config) *Registry {
	return &Registry{q: queries.New(database.System()), tlsConfig: tlsConfig, clients: map[id.Node]client{}}
}

// Report records a heartbeat, and so renews the node's lease.
func (r *Registry) Report(ctx context.Context, node id.Node, beat *workerpb.HeartbeatRequest) error {
	return r.q.Report(ctx, queries.ReportParams{
		ID: node, Address: beat.GetAddress(), Compat: beat.GetCompat().GetKey(), HostKernel: beat.GetCompat().GetHostKernel(),
		BaseBuild: beat.GetBaseBuild(), Vcpus: beat.GetVcpus(), MemoryMib: beat.GetMemoryMib(), DiskMib: beat.GetDiskMib(),
		OverheadMib: beat.GetOverheadMib(), DiskLow: beat.GetDiskLow(), Pooled: beat.GetPooled(),
		PackageHosts: append([]string{}, beat.GetPackageHosts()...), Pools: append([]string{}, beat.GetPooledSnapshotIds()...),
	})
}

// Get returns a node that has reported at least once.
func (r *Registry) Get(ctx context.Context, node id.Node) (Node, error) {
	row, err := r.q.Get(ctx, node)
	if err != nil {
		return Node{}, fmt.Errorf("read node %s: %w", node, err)
	}
	return newNode(row.Node, row.Silence), nil
}

// List returns every node that has ever reported.
func (r *Registry) List(ctx context.Context) ([]Node, error) { return list(ctx, r.q) }

func list(ctx context.Context, q *queries.Queries) ([]Node, error) {
	rows, err := q.List(ctx)
	all := make([]Node, len(rows))
	for i, row := range rows {
		all[i] = newNode(row.Node, row.Silence)
	}
	return all, err
}

// Roomiest returns the live node with the most unreserved memory, of those that could
// run a VM of a size. It is for work that reserves none.
func (r *Registry) Roomiest(ctx context.Context, size vm.Size) (Node, error) {
	all, err := r.List(ctx)
	if err != nil {
		return Node{}, err
	}
	need := Need{Size: size}
	usable := slices.DeleteFunc(slices.Clone(all), func(n Node) bool { return !n.Live() || n.DiskLow || !need.within(n) })
	if len(usable) == 0 {
		return Node{}, whyNoRoom(all, need)
	}
	return slices.MaxFunc(usable, func(a, b Node) int {
		return cmp.Compare(a.MemoryMiB-a.ReservedMemoryMiB, b.MemoryMiB-b.ReservedMemoryMiB)
	}), nil
}
