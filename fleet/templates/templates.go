// Package templates keeps the booted snapshots that sandboxes start from. The
// base template's image is made on each worker; the first worker with a given
// build boots it, and the others restore that snapshot from the store.
package templates

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/singleflight"

	"paddock/fleet/nodes"
	"paddock/fleet/snapshots"
	"paddock/fleet/templates/internal/queries"
	"paddock/fleet/workerpb"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/vm"
)

// Base is the name of the platform's default template.
const Base = "base"

const (
	buildTimeout = snapshots.MaxPlatformUpload / 2
	// keepSize is how long the snapshot for a size other than the default is
	// kept. The next sandbox of that size boots it again.
	keepSize = 7 * 24 * time.Hour
)

// Resolve returns the template that a request means by name, which may be empty.
func Resolve(name string) (string, error) {
	if name != "" && name != Base {
		return "", fault.New(fault.NotFound, "template_not_found", "there is no template named %q; the one template is %q", name, Base)
	}
	return Base, nil
}

// Service builds and finds base snapshots.
type Service struct {
	db        *db.DB
	nodes     *nodes.Registry
	snapshots *snapshots.Catalog
	trustRoot []byte
	building  singleflight.Group
}

// New returns the service. trustRoot is the certificate, in PEM, by which guests trust the egress gateway.
func New(database *db.DB, registry *nodes.Registry, catalog *snapshots.Catalog, trustRoot []byte) *Service {
	return &Service{db: database, nodes: registry, snapshots: catalog, trustRoot: trustRoot}
}

// Find returns the snapshot of a build at a size, or the empty ID if that has
// not been booted yet.
func Find(ctx context.Context, conn queries.DBTX, build string, size vm.Size) (id.Snapshot, error) {
	found, err := queries.New(conn).Find(ctx, queries.FindParams{
		BaseBuild: build, Vcpus: int32(size.VCPUs), MemoryMib: int32(size.MemoryMiB), DiskMib: int32(size.DiskMiB),
	})
	if errors.Is(err, pgx.ErrNoRows) {
		return "", nil
	}
	return found, err
}

// Ensure returns the snapshot of a node's build at a size, booting it there if
// there is none. Callers that want the same one share a boot, which goes on if
// they give up.
func (s *Service) Ensure(ctx context.Context, node nodes.Node, size vm.Size) (id.Snapshot, error) {
	done := s.building.DoChan(fmt.Sprint(node.BaseBuild, size), func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), buildTimeout)
		defer cancel()
		return nil, s.build(ctx, node, size)
	})
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case result := <-done:
		if result.Err != nil {
			return "", result.Err
		}
		return Find(ctx, s.db.System(), node.BaseBuild, size)
	}
}

func (s *Service) build(ctx context.Context, node nodes.Node, size vm.Size) error {
	if found, err := Find(ctx, s.db.System(), node.BaseBuild, size); found != "" || err != nil {
		return err
	}
	// Another size shares nearly all of its disk with the default one.
	parent, err := Find(ctx, s.db.System(), node.BaseBuild, workerpb.BaseSize)
	if err != nil {
		return err
	}
	target := id.New[id.Snapshot]()
	err = s.db.AsSystem(ctx, func(tx pgx.Tx) error {
		return snapshots.Begin(ctx, tx, snapshots.Snapshot{ID: target, Node: node.ID, Size: size}, parent)
	})
	if err != nil {
		return err
	}
	request := &workerpb.BuildBaseRequest{BaseBuild: node.BaseBuild, Size: workerpb.NewSize(size), TrustRoot: s.trustRoot}
	if request.Snapshot, err = s.snapshots.Ref(ctx, target); err != nil {
		return err
	}
	if request.Parent, err = s.snapshots.Ref(ctx, parent); err != nil {
		return err
	}
	upload, err := s.nodes.Worker(node.ID).BuildBase(ctx, request)
	if err != nil {
		return err
	}
	return s.db.AsSystem(ctx, func(tx pgx.Tx) error {
		if err := snapshots.Commit(ctx, tx, target, upload); err != nil {
			return err
		}
		// If another server got there first, its snapshot stands and ours is collected.
		return queries.New(tx).Insert(ctx, queries.InsertParams{
			BaseBuild: node.BaseBuild, SnapshotID: target,
			Vcpus: int32(size.VCPUs), MemoryMib: int32(size.MemoryMiB), DiskMib: int32(size.DiskMiB),
		})
	})
}

// Pooled returns the snapshot that a worker with this build should keep a pool
// of, or nil if it has not been booted yet.
func (s *Service) Pooled(ctx context.Context, build string) (*workerpb.SnapshotRef, error) {
	found, err := Find(ctx, s.db.System(), build, workerpb.BaseSize)
	if err != nil {
		return nil, err
	}
	return s.snapshots.Ref(ctx, found)
}

// BuildMissing boots the default size of each live node's build that lacks it.
func (s *Service) BuildMissing(ctx context.Context) error {
	all, err := s.nodes.List(ctx)
	for _, node := range all {
		if node.Live() {
			_, buildErr := s.Ensure(ctx, node, workerpb.BaseSize)
			err = errors.Join(err, buildErr)
		}
	}
	return err
}

// Prune lets go of the builds that no node has, and of old snapshots of other
// sizes. The sandboxes made from them are not affected.
func (s *Service) Prune(ctx context.Context) error {
	size := workerpb.BaseSize
	return queries.New(s.db.System()).Prune(ctx, queries.PruneParams{
		Vcpus: int32(size.VCPUs), MemoryMib: int32(size.MemoryMiB), DiskMib: int32(size.DiskMiB), KeepSeconds: keepSize.Seconds(),
	})
}
