// Package nodes knows the workers: what each has reported, where a sandbox
// fits, and how to reach each one.
package nodes

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"paddock/fleet/nodes/internal/queries"
	"paddock/fleet/workerpb"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/vm"
)

// Node is a worker's host, as of its last heartbeat.
type Node struct {
	ID                id.Node
	Address           string
	Compat            string   // snapshots with this key restore here
	OlderCompats      []string // and those with these, under an older VMM
	HostKernel        string
	BaseBuild         string
	VCPUs             int
	MemoryMiB         int64
	DiskMiB           int64
	OverheadMiB       int // the memory that each VM takes beyond its guest's
	ReservedMemoryMiB int64
	ReservedDiskMiB   int64
	DiskLow           bool
	Pooled            int
	Silence           time.Duration // since the last heartbeat that renewed its lease
	Labels            map[string]string
	Version           string
	Intent            Intent
	DrainFailure      string // why the last sandbox that was to leave it could not
	Away              bool   // its worker said that it was stopping
	LostAt            *time.Time
	Revoked           bool

	pools []string // the snapshots, other than base's, of which it has VMs ready
}

// Live reports whether the node's lease holds.
func (n Node) Live() bool { return n.Silence < workerpb.Lease }

// Takes reports whether new work of a tenant that is pinned to labels may go to the node.
func (n Node) Takes(pin map[string]string) bool {
	return n.Live() && n.Intent == Open && !n.Away && !n.Revoked && n.has(pin)
}

func (n Node) has(labels map[string]string) bool {
	for name, value := range labels {
		if own, ok := n.Labels[name]; !ok || own != value {
			return false
		}
	}
	return true
}

// Condition is a word for where the node stands, the gravest that applies.
func (n Node) Condition() string {
	switch {
	case n.Revoked:
		return "revoked"
	case n.LostAt != nil:
		return "lost"
	case n.Away:
		return "stopped"
	case !n.Live():
		return "silent"
	case n.Intent != Open:
		return string(n.Intent)
	default:
		return "ready"
	}
}

func duration(interval pgtype.Interval) time.Duration {
	return time.Duration(interval.Days)*24*time.Hour + time.Duration(interval.Microseconds)*time.Microsecond
}

func newNode(row queries.Node, silence pgtype.Interval) Node {
	node := Node{
		ID: row.ID, Address: row.Address, Compat: row.Compat, OlderCompats: row.OlderCompats, HostKernel: row.HostKernel, BaseBuild: row.BaseBuild, pools: row.Pools,
		VCPUs: int(row.Vcpus), MemoryMiB: row.MemoryMib, DiskMiB: row.DiskMib, OverheadMiB: int(row.OverheadMib),
		ReservedMemoryMiB: row.ReservedMemoryMib, ReservedDiskMiB: row.ReservedDiskMib,
		DiskLow: row.DiskLow, Pooled: int(row.Pooled), Silence: duration(silence),
		Version: row.Version, Intent: Intent(row.Intent), DrainFailure: row.DrainFailure, Away: row.Away, LostAt: row.LostAt, Revoked: row.RevokedAt != nil,
	}
	_ = json.Unmarshal(row.Labels, &node.Labels) // Report wrote them
	return node
}

// Registry is one server's view of the nodes.
type Registry struct {
	q         *queries.Queries
	tlsConfig func(id.Node) *tls.Config
	view      view

	mu      sync.Mutex
	clients map[id.Node]client
	conns   map[*conn]struct{}
}

// NewRegistry returns the registry kept in database. tlsConfig gives the
// configuration that accepts only the named node.
func NewRegistry(database *db.DB, tlsConfig func(id.Node) *tls.Config) *Registry {
	return &Registry{q: queries.New(database.System()), tlsConfig: tlsConfig, clients: map[id.Node]client{}, conns: map[*conn]struct{}{}}
}

// Get returns a node that has reported at least once.
func (r *Registry) Get(ctx context.Context, node id.Node) (Node, error) {
	row, err := r.q.Get(ctx, node)
	if errors.Is(err, pgx.ErrNoRows) {
		return Node{}, fault.Missing("node")
	} else if err != nil {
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

// Roomiest returns the node with the most unreserved memory, of those that could
// run a tenant's VM of a size. It is for work that reserves none.
func (r *Registry) Roomiest(ctx context.Context, tenant id.Tenant, size vm.Size) (Node, error) {
	all, pin, err := listFor(ctx, r.q, tenant)
	if err != nil {
		return Node{}, err
	}
	need := Need{Size: size}
	usable := slices.DeleteFunc(slices.Clone(all), func(n Node) bool { return !n.Takes(pin) || n.DiskLow || !need.within(n) })
	if len(usable) == 0 {
		return Node{}, whyNoRoom(all, pin, need)
	}
	return slices.MaxFunc(usable, func(a, b Node) int {
		return cmp.Compare(a.MemoryMiB-a.ReservedMemoryMiB, b.MemoryMiB-b.ReservedMemoryMiB)
	}), nil
}

// listFor also returns the labels that a tenant is pinned to.
func listFor(ctx context.Context, q *queries.Queries, tenant id.Tenant) (all []Node, pin map[string]string, err error) {
	if pin, err = pinOf(ctx, q, tenant); err == nil {
		all, err = list(ctx, q)
	}
	return all, pin, err
}

// pinOf takes the empty tenant for the transaction's.
func pinOf(ctx context.Context, q *queries.Queries, tenant id.Tenant) (pin map[string]string, err error) {
	stored, err := q.Pin(ctx, string(tenant))
	if err == nil {
		err = json.Unmarshal(stored, &pin)
	}
	return pin, err
}
