package fleet

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/fleet/nodes"
	"paddock/fleet/workerpb"
	"paddock/tenants"
	"paddock/tenants/id"
)

const (
	// settleGiveUp is how long a node may be silent before an outcome stops
	// waiting for it. If it returns, its heartbeat has the VM removed.
	settleGiveUp = 2 * time.Minute
	// callsAtOnce bounds the worker calls that one operation has in flight.
	callsAtOnce = 8
)

func (s *Service) settleAll(ctx context.Context, tenant id.Tenant, sandboxes []id.Sandbox) error {
	var group errgroup.Group
	group.SetLimit(callsAtOnce)
	for _, sandbox := range sandboxes {
		group.Go(func() error { return s.settle(ctx, tenant, sandbox) })
	}
	return group.Wait()
}

// settle makes a worker follow a sandbox's row: its VM runs, stands still or is
// gone. Then it makes the row follow what only the worker could tell: that the
// room is free, or that the VM has died. It is safe at any time.
func (s *Service) settle(ctx context.Context, tenant id.Tenant, sandbox id.Sandbox) error {
	row, err := s.system.GetSandboxWithWork(ctx, sandbox)
	sb, err := decodeSandbox(row.Sandbox, err)
	if err != nil || sb.held.Node == "" || sb.State == Creating || (row.OpenID != "" && !row.OpenDecided) {
		return err // the sequence number belongs to a step that is under way
	}
	if row.NodeLost {
		return s.takeFromLostNode(ctx, tenant, &sb)
	}
	worker := s.nodes.Worker(sb.held.Node)
	if sb.State.inMemory() {
		_, err = worker.SetPaused(ctx, &workerpb.SetPausedRequest{Fence: sb.fence(), Paused: sb.State == Paused})
	} else {
		_, err = worker.Stop(ctx, &workerpb.StopRequest{Fence: sb.fence()})
	}
	refusal := workerpb.Refusal(err)
	if err != nil && refusal == nil && !s.longSilent(ctx, sb.held.Node) {
		return err
	}
	died := refusal != nil && strings.HasPrefix(refusal.Code, workerpb.GonePrefix)
	if sb.State.inMemory() && !died {
		return nil // what is still amiss, the node's heartbeats will show
	}
	return s.transact(ctx, tenants.System(tenant), func(t *txn) error {
		current, err := t.lock(sandbox)
		if err != nil || current.seq != sb.seq {
			return err
		}
		if died && refusal.Code == workerpb.CodeVMLost && current.State.inMemory() {
			return t.recover(&current, refusal.Code)
		}
		if died && !current.State.ended() {
			current.end(Failed, refusal.Code, t.now)
			t.note("sandbox.fail", &current)
		}
		current.held = nodes.Reservation{}
		return t.save(&current, current.EndReason)
	})
}

func (s *Service) longSilent(ctx context.Context, node id.Node) bool {
	found, err := s.nodes.Get(ctx, node)
	return err == nil && found.Silence > settleGiveUp
}
