package templates

import (
	"context"
	"errors"
	"maps"
	"slices"

	"paddock/fleet/templates/internal/queries"
	"paddock/fleet/templates/platform"
	"paddock/fleet/workerpb"
	"paddock/tenants/id"
	"paddock/vm"
)

// maxNodePools bounds the tenants' pools that one node is told of.
const maxNodePools = 256

// wantedPool is a pool of the operator's whose template has yet to be booted.
type wantedPool struct {
	node id.Node
	name string
}

// Pooled returns the snapshot of base that a worker with this build should keep
// a pool of, or nil if it has not been booted yet.
func (s *Service) Pooled(ctx context.Context, build string) (*workerpb.SnapshotRef, error) {
	found, err := s.findOwn(ctx, s.db.System(), build, Base)
	if err != nil {
		return nil, err
	}
	return s.Ref(ctx, found)
}

// Pools returns a node's other pools, the operator's first. An error leaves some out.
func (s *Service) Pools(ctx context.Context, node id.Node, beat *workerpb.HeartbeatRequest) (pools []*workerpb.Pool, err error) {
	add := func(snapshot id.Snapshot, size vm.Size, count int32) {
		ref, refErr := s.Ref(ctx, snapshot)
		if err = errors.Join(err, refErr); ref != nil {
			pools = append(pools, &workerpb.Pool{Snapshot: ref, Size: workerpb.NewSize(size), Count: count})
		}
	}
	for _, name := range platform.Names() {
		if count, ok := beat.GetPlatformPools()[name]; ok {
			template, _ := Platform(name)
			found, findErr := s.findOwn(ctx, s.db.System(), beat.GetBaseBuild(), name)
			if err = errors.Join(err, findErr); found == "" {
				s.mu.Lock()
				s.wanted[wantedPool{node, name}] = true
				s.mu.Unlock()
			}
			add(found, template.Size, max(count, s.PoolShare(beat, name)))
		}
	}
	q := queries.New(s.db.System())
	keepers, listErr := s.poolNodes.get(struct{}{}, func() ([]id.Node, error) { return q.PoolNodes(ctx) })
	if listErr == nil && !slices.Contains(keepers, node) {
		return pools, err
	}
	rows, listErr := q.NodePools(ctx, queries.NodePoolsParams{NodeID: node, Compat: beat.GetCompat().GetKey(), Batch: maxNodePools})
	for _, row := range rows {
		add(row.ID, vm.Size{VCPUs: int(row.Vcpus), MemoryMiB: int(row.MemoryMib), DiskMiB: int(row.DiskMib)}, row.PoolSize)
	}
	return pools, errors.Join(err, listErr)
}

// BuildWanted boots the platform's templates of which a worker has asked for a pool.
func (s *Service) BuildWanted(ctx context.Context) (failures error) {
	s.mu.Lock()
	wanted := maps.Clone(s.wanted)
	clear(s.wanted)
	s.mu.Unlock()
	for pool := range wanted {
		node, err := s.nodes.Get(ctx, pool.node)
		if err == nil {
			template, _ := Platform(pool.name)
			_, err = s.EnsurePlatform(ctx, node, pool.name, template.Size)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// PlacePools gives each tenant's pool a live node that can restore it.
func (s *Service) PlacePools(ctx context.Context) error {
	return queries.New(s.db.System()).PlacePools(ctx, workerpb.Lease.Seconds())
}
