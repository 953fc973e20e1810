package control

import (
	"context"
	"errors"

	"paddock/fleet/nodes"
	"paddock/fleet/templates"
	"paddock/fleet/workerpb"
)

// Heartbeat implements workerpb.ControlServiceHandler. A brief one that lists no sandbox costs one statement.
func (s *Service) Heartbeat(ctx context.Context, request *workerpb.HeartbeatRequest) (*workerpb.HeartbeatResponse, error) {
	node, reports := caller(ctx), request.GetSandboxes()
	standing, err := s.Nodes.Renew(ctx, node, request)
	if errors.Is(err, nodes.ErrLost) {
		standing.InDoubt, err = true, s.Fleet.Readmit(ctx, node, reports)
	}
	if err != nil {
		return nil, err
	}
	if err := s.Fleet.Repair(ctx, node, reports, request.GetBrief()); err != nil {
		return nil, err
	}
	if !standing.Open {
		request.PoolLimits = nil // no demand comes to it
	}
	reply := &workerpb.HeartbeatResponse{BaseCount: s.Templates.PoolShare(request, templates.Base)}
	if reply.Base, err = s.Templates.Pooled(ctx, request.GetBaseBuild()); err != nil {
		return nil, err
	}
	// A pool is only a speed-up, so a failure here does not cost the node its lease.
	if reply.Pools, err = s.Templates.Pools(ctx, node, request); err != nil {
		s.Log.Debug("some of a node's pools could not be read", "node", node, "error", err)
	}
	if reply.Intermediate, err = s.signIntermediate(node, request.GetIntermediateKey()); err != nil {
		return nil, err
	}
	if !request.GetBrief() {
		// Read after the lease is renewed, so that whoever changes rules later sees a live node, and tells it.
		if reply.Egress, err = s.Fleet.StaleEgress(ctx, node, reports); err != nil {
			return nil, err
		}
		reply.DropSnapshotIds, err = s.Snapshots.Unknown(ctx, request.GetCachedSnapshotIds())
	}
	reply.MayBeBrief = !standing.InDoubt && len(reply.GetEgress()) == 0
	return reply, err
}
