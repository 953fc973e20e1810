// Package snapshots is the catalog of stored snapshots: which exist, which
// objects in the bucket each cites, who may read or write those, and when they
// can be deleted. A snapshot lives for as long as a row refers to it; the view
// snapshot_uses lists those rows.
package snapshots

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/snapshots/bucket"
	"paddock/fleet/snapshots/internal/queries"
	"paddock/fleet/workerpb"
	"paddock/secrets"
	"paddock/tenants/db"
	"paddock/tenants/id"
	"paddock/vm"
)

// DefaultBucket is the name of the bucket of the platform, and of every tenant that is not pinned to another.
const DefaultBucket = "default"

const maxCompats = 64

// Snapshot describes a snapshot.
type Snapshot struct {
	ID       id.Snapshot
	Tenant   id.Tenant // empty for the platform's
	Node     id.Node   // where it was taken
	Size     vm.Size
	Manifest string // empty until it is committed, like the next two
	// Compat must equal a node's for the memory to restore there.
	Compat, HostKernel string
}

// Catalog is the set of snapshots, with their bucket and keys.
type Catalog struct {
	db           *db.DB
	q            *queries.Queries
	buckets      map[string]bucket.Bucket
	keyring      *secrets.Keyring
	backupWindow time.Duration
}

// NewCatalog returns the catalog kept in database. Objects stay in the bucket
// for backupWindow after their last use, so that a database backup of that age
// still finds them.
func NewCatalog(database *db.DB, b bucket.Bucket, keyring *secrets.Keyring, backupWindow time.Duration) *Catalog {
	return &Catalog{db: database, q: queries.New(database.System()), buckets: map[string]bucket.Bucket{DefaultBucket: b}, keyring: keyring, backupWindow: backupWindow}
}

// AddBucket adds a bucket that tenants can be pinned to. Call it before any other method.
func (c *Catalog) AddBucket(name string, b bucket.Bucket) { c.buckets[name] = b }

// bucket never stands one bucket in for another.
func (c *Catalog) bucket(name string) (bucket.Bucket, error) {
	if b := c.buckets[name]; b != nil {
		return b, nil
	}
	return nil, errBucket(fmt.Errorf("this server was started without --tenant-bucket %s=URL", name))
}

// Begin records a snapshot that its node is about to take, and pins parent,
// which may be empty, as the base of its upload.
func Begin(ctx context.Context, tx pgx.Tx, s Snapshot, parent id.Snapshot) error {
	return queries.New(tx).Insert(ctx, queries.InsertParams{
		ID: s.ID, TenantID: s.Tenant, ParentSnapshotID: parent, NodeID: s.Node,
		Vcpus: int32(s.Size.VCPUs), MemoryMib: int32(s.Size.MemoryMiB), DiskMib: int32(s.Size.DiskMiB),
	})
}

// Commit records that a snapshot is wholly in the bucket. It may cite only the
// names registered for it and those that its parent cites.
func Commit(ctx context.Context, tx pgx.Tx, snapshot id.Snapshot, upload *workerpb.CaptureResponse) error {
	q := queries.New(tx)
	if _, err := q.LockPending(ctx, snapshot); err != nil {
		return fmt.Errorf("commit snapshot %s: %w", snapshot, err)
	}
	names := distinct(append([]string{upload.GetManifest()}, upload.GetPacks()...))
	if err := q.CiteInherited(ctx, queries.CiteInheritedParams{ID: snapshot, Names: names}); err != nil {
		return err
	}
	if err := q.UnciteOthers(ctx, queries.UnciteOthersParams{SnapshotID: snapshot, Names: names}); err != nil {
		return err
	}
	if err := requireCited(ctx, q, snapshot, names); err != nil {
		return err
	}
	return q.Commit(ctx, queries.CommitParams{
		ID: snapshot, Manifest: upload.GetManifest(), StoredBytes: upload.GetStoredBytes(),
		Compat: upload.GetCompat().GetKey(), HostKernel: upload.GetCompat().GetHostKernel(),
	})
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func requireCited(ctx context.Context, q *queries.Queries, snapshot id.Snapshot, names []string) error {
	cited, err := q.CountCited(ctx, queries.CountCitedParams{SnapshotID: snapshot, Names: names})
	if err == nil && int(cited) != len(names) {
		return fmt.Errorf("%d of the objects named are not snapshot %s's", len(names)-int(cited), snapshot)
	}
	return err
}

// Get returns a snapshot that tx can see.
func Get(ctx context.Context, tx pgx.Tx, snapshot id.Snapshot) (Snapshot, error) {
	return get(ctx, queries.New(tx), snapshot)
}

func get(ctx context.Context, q *queries.Queries, snapshot id.Snapshot) (Snapshot, error) {
	row, err := q.Get(ctx, snapshot)
	if err != nil {
		return Snapshot{}, fmt.Errorf("read snapshot %s: %w", snapshot, err)
	}
	return Snapshot{
		ID: row.ID, Tenant: row.TenantID, Node: row.NodeID, Manifest: row.Manifest, Compat: row.Compat, HostKernel: row.HostKernel,
		Size: vm.Size{VCPUs: int(row.Vcpus), MemoryMiB: int(row.MemoryMib), DiskMiB: int(row.DiskMib)},
	}, nil
}

// Ref returns what a worker needs to read or write a snapshot, keys included.
// The empty ID gives nil.
func (c *Catalog) Ref(ctx context.Context, snapshot id.Snapshot) (*workerpb.SnapshotRef, error) {
	if snapshot == "" {
		return nil, nil
	}
	s, err := get(ctx, c.q, snapshot)
	if err != nil {
		return nil, err
	}
	own, err := c.keyring.SnapshotKey(ctx, s.Tenant)
	if err != nil {
		return nil, err
	}
	platform, err := c.keyring.SnapshotKey(ctx, "")
	if err != nil {
		return nil, err
	}
	return &workerpb.SnapshotRef{Id: string(s.ID), Manifest: s.Manifest, OwnKey: own[:], PlatformKey: platform[:]}, nil
}

// Unknown returns those of ids that name no snapshot, which a cache should drop.
func (c *Catalog) Unknown(ctx context.Context, ids []string) ([]string, error) {
	return c.q.Unknown(ctx, ids)
}

// NeededCompats returns those of keys that a sandbox or a checkpoint needs, or under which some node still starts VMs.
func (c *Catalog) NeededCompats(ctx context.Context, keys []string) ([]string, error) {
	if len(keys) > maxCompats {
		return nil, fmt.Errorf("a worker keeps at most %d VMMs", maxCompats)
	}
	return c.q.NeededCompats(ctx, keys)
}
