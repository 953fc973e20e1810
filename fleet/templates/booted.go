package templates

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/nodes"
	"paddock/fleet/templates/internal/queries"
	"paddock/fleet/templates/platform"
	"paddock/fleet/workerpb"
	"paddock/tenants/id"
	"paddock/vm"
)

// bootsOf returns, by base build, the snapshots of one of the platform's templates at its own size. Those
// stay for as long as a node has the build, so they can be remembered. It may lack the newest.
func (s *Service) bootsOf(ctx context.Context, conn queries.DBTX, name string) (map[string]id.Snapshot, error) {
	return s.boots.get(name, func() (map[string]id.Snapshot, error) {
		own, _ := Platform(name)
		rows, err := queries.New(conn).Boots(ctx, queries.BootsParams{
			Suffix: platform.Build("", name), Vcpus: int32(own.Size.VCPUs), MemoryMib: int32(own.Size.MemoryMiB), DiskMib: int32(own.Size.DiskMiB),
		})
		boots := make(map[string]id.Snapshot, len(rows))
		for _, row := range rows {
			boots[row.Build] = row.SnapshotID
			s.lasting.Store(row.SnapshotID, name)
		}
		return boots, err
	})
}

// findOwn is find at the template's own size.
func (s *Service) findOwn(ctx context.Context, conn queries.DBTX, baseBuild, name string) (id.Snapshot, error) {
	boots, err := s.bootsOf(ctx, conn, name)
	if found, ok := boots[baseBuild]; ok || err != nil {
		return found, err
	}
	own, _ := Platform(name)
	return find(ctx, conn, baseBuild, name, own.Size)
}

// Ref is the catalog's, but seldom needs a query for the platform's templates. The result must not be changed.
func (s *Service) Ref(ctx context.Context, snapshot id.Snapshot) (*workerpb.SnapshotRef, error) {
	load := func() (*workerpb.SnapshotRef, error) { return s.snapshots.Ref(ctx, snapshot) }
	if _, ok := s.lasting.Load(snapshot); ok {
		return s.refs.get(snapshot, load)
	}
	return load()
}

// Need says which nodes suit a selection best at a size. Any can boot it.
func (s *Service) Need(ctx context.Context, tx pgx.Tx, from Selection, size vm.Size) (nodes.Need, error) {
	switch {
	case from.Build != "" && size == from.Size:
		return nodes.Need{Snapshots: []id.Snapshot{from.Snapshot}, PreferCompat: from.compat, HostKernel: from.hostKernel}, nil
	case size != from.Size:
		return nodes.Need{PreferCompat: from.compat}, nil
	case from.Name == Base:
		return nodes.Need{Base: true}, nil
	}
	boots, err := s.bootsOf(ctx, tx, from.Name)
	return nodes.Need{Snapshots: slices.Collect(maps.Values(boots))}, err
}

// Booted is from.Booted, but seldom needs a query for the platform's templates.
func (s *Service) Booted(ctx context.Context, tx pgx.Tx, from Selection, on nodes.Placement, size vm.Size) (id.Snapshot, error) {
	if from.Build == "" && size == from.Size {
		return s.findOwn(ctx, tx, on.BaseBuild, from.Name)
	}
	return from.Booted(ctx, tx, on, size)
}
