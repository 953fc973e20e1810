package templates

import (
	"context"
	"math"
	"time"

	"paddock/fleet/templates/internal/queries"
	"paddock/fleet/workerpb"
	"paddock/tenants/id"
)

const (
	// demandMemory is the time in which a create's weight falls to 1/e, so their sum is the creates in that long.
	demandMemory = time.Minute
	// poolCover is for how long the fleet's pools should be able to meet the demand with no refill.
	poolCover = 10 * time.Second
)

// NoteStart counts a start from a snapshot toward the demand for its pool, if it is one of the platform's.
func (s *Service) NoteStart(snapshot id.Snapshot) {
	if template, ok := s.lasting.Load(snapshot); ok {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.creates[template.(string)]++
	}
}

// SizePools adds this server's creates to the fleet's demand, and shares that
// evenly among the open nodes whose pools may grow.
func (s *Service) SizePools(ctx context.Context) error {
	s.mu.Lock()
	creates := s.creates
	s.creates = map[string]int{}
	s.mu.Unlock()
	q := queries.New(s.db.System())
	for template, count := range creates {
		if err := q.AddDemand(ctx, queries.AddDemandParams{Template: template, Creates: float64(count), Seconds: demandMemory.Seconds()}); err != nil {
			return err
		}
	}
	rows, err := q.Demand(ctx, queries.DemandParams{Seconds: demandMemory.Seconds(), LeaseSeconds: workerpb.Lease.Seconds()})
	if err != nil {
		return err
	}
	shares := map[string]int32{}
	for _, row := range rows {
		shares[row.Template] = int32(math.Ceil(row.Creates * poolCover.Seconds() / demandMemory.Seconds() / float64(max(1, row.Nodes))))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shares = shares
	return nil
}

// PoolShare returns a node's share of the demand for one of the platform's templates, up to
// the limit that it reports. Its pool holds that many VMs, unless its operator asks for more.
func (s *Service) PoolShare(beat *workerpb.HeartbeatRequest, template string) int32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return min(s.shares[template], beat.GetPoolLimits()[template])
}
