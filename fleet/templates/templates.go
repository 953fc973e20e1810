// Package templates finds the booted snapshots that sandboxes start from. The
// images of the platform's templates are made on each worker; the first worker
// with a given build boots one, and the others restore that snapshot from the
// store. Package builds makes tenants' templates.
package templates

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/singleflight"

	"paddock/fleet/nodes"
	"paddock/fleet/snapshots"
	"paddock/fleet/templates/internal/queries"
	"paddock/fleet/templates/platform"
	"paddock/fleet/workerpb"
	"paddock/tenants/db"
	"paddock/tenants/id"
	"paddock/vm"
)

const (
	buildTimeout = snapshots.MaxPlatformUpload / 2
	// keepSize is how long the snapshot for a size other than a template's own is
	// kept. The next sandbox of that size boots it again.
	keepSize = 7 * 24 * time.Hour
)

// Service boots and finds the snapshots of the platform's templates, and says where pools are kept.
type Service struct {
	db        *db.DB
	nodes     *nodes.Registry
	snapshots *snapshots.Catalog
	trustRoot []byte
	building  singleflight.Group

	boots     memo[string, map[string]id.Snapshot] // see bootsOf
	lasting   sync.Map                             // the name of the template of each snapshot in boots
	refs      memo[id.Snapshot, *workerpb.SnapshotRef]
	poolNodes memo[struct{}, []id.Node] // those that keep a tenant's pool

	mu      sync.Mutex
	wanted  map[wantedPool]bool
	creates map[string]int   // by template, since SizePools
	shares  map[string]int32 // by template, for each node
}

// New returns the service. trustRoot is the certificate, in PEM, by which guests trust the egress gateway.
func New(database *db.DB, registry *nodes.Registry, catalog *snapshots.Catalog, trustRoot []byte) *Service {
	return &Service{db: database, nodes: registry, snapshots: catalog, trustRoot: trustRoot, wanted: map[wantedPool]bool{}, creates: map[string]int{}}
}

// TrustRoot returns what New was given.
func (s *Service) TrustRoot() []byte { return s.trustRoot }

// find returns the snapshot of one of the platform's templates at a size, or the
// empty ID if that has not been booted yet.
func find(ctx context.Context, conn queries.DBTX, baseBuild, name string, size vm.Size) (id.Snapshot, error) {
	return orNone(queries.New(conn).Find(ctx, queries.FindParams{
		BaseBuild: platform.Build(baseBuild, name), Vcpus: int32(size.VCPUs), MemoryMib: int32(size.MemoryMiB), DiskMib: int32(size.DiskMiB),
	}))
}

func orNone(found id.Snapshot, err error) (id.Snapshot, error) {
	if errors.Is(err, pgx.ErrNoRows) {
		return "", nil
	}
	return found, err
}

// Ensure is EnsurePlatform for base.
func (s *Service) Ensure(ctx context.Context, node nodes.Node, size vm.Size) (id.Snapshot, error) {
	return s.EnsurePlatform(ctx, node, Base, size)
}

// EnsurePlatform returns the snapshot of one of the platform's templates for a
// node, booting it there if there is none. Callers that want the same one share
// a boot, which goes on if they give up.
func (s *Service) EnsurePlatform(ctx context.Context, node nodes.Node, name string, size vm.Size) (id.Snapshot, error) {
	done := s.building.DoChan(fmt.Sprint(node.BaseBuild, name, size), func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), buildTimeout)
		defer cancel()
		return nil, s.build(ctx, node, name, size)
	})
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case result := <-done:
		if result.Err != nil {
			return "", result.Err
		}
		return find(ctx, s.db.System(), node.BaseBuild, name, size)
	}
}

func (s *Service) build(ctx context.Context, node nodes.Node, name string, size vm.Size) error {
	if found, err := find(ctx, s.db.System(), node.BaseBuild, name, size); found != "" || err != nil {
		return err
	}
	// Another size shares nearly all of its disk with the template's own, and a template much of it with base.
	own, _ := Platform(name)
	parent, err := find(ctx, s.db.System(), node.BaseBuild, name, own.Size)
	if parent == "" && err == nil {
		parent, err = find(ctx, s.db.System(), node.BaseBuild, Base, workerpb.BaseSize)
	}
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
	request := &workerpb.BuildBaseRequest{BaseBuild: platform.Build(node.BaseBuild, name), Size: workerpb.NewSize(size), TrustRoot: s.trustRoot}
	if name != Base {
		request.Template = name
	}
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
			BaseBuild: request.GetBaseBuild(), SnapshotID: target, Lasting: size == own.Size,
			Vcpus: int32(size.VCPUs), MemoryMib: int32(size.MemoryMiB), DiskMib: int32(size.DiskMiB),
		})
	})
}

// BuildMissing boots base at its own size for each live node's build that lacks it.
func (s *Service) BuildMissing(ctx context.Context) error {
	size := workerpb.BaseSize
	lacking, err := queries.New(s.db.System()).Unbooted(ctx, queries.UnbootedParams{
		Vcpus: int32(size.VCPUs), MemoryMib: int32(size.MemoryMiB), DiskMib: int32(size.DiskMiB), LeaseSeconds: workerpb.Lease.Seconds(),
	})
	for _, nodeID := range lacking {
		node, buildErr := s.nodes.Get(ctx, nodeID)
		if buildErr == nil {
			_, buildErr = s.Ensure(ctx, node, size)
		}
		err = errors.Join(err, buildErr)
	}
	return err
}

// Prune lets go of the builds that no node has, and of old snapshots of other
// sizes and revisions. The sandboxes made from them are not affected.
func (s *Service) Prune(ctx context.Context) error {
	size, q := workerpb.BaseSize, queries.New(s.db.System())
	params := queries.PruneParams{Vcpus: int32(size.VCPUs), MemoryMib: int32(size.MemoryMiB), DiskMib: int32(size.DiskMiB), KeepSeconds: keepSize.Seconds()}
	for _, name := range platform.Names() {
		params.Revisions = append(params.Revisions, platform.Build("", name))
	}
	return errors.Join(q.Prune(ctx, params), q.PruneBoots(ctx, keepSize.Seconds()))
}
