package nodes

import (
	"context"

	"paddock/fleet/nodes/internal/queries"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// Intent is what an operator wants of a node. The values are stored, so they never change.
type Intent string

// The intents.
const (
	Open     Intent = "open"
	Cordoned Intent = "cordoned" // it gets no new sandbox, but for forks of its own
	Draining Intent = "draining" // and its sandboxes are moved to other nodes
)

// SetIntent cordons, drains or opens a node.
func (r *Registry) SetIntent(ctx context.Context, node id.Node, intent Intent) error {
	return found(r.q.SetIntent(ctx, queries.SetIntentParams{ID: node, Intent: string(intent)}))
}

// NoteDrainFailure records why a sandbox could not leave a node; "" says that one could.
func (r *Registry) NoteDrainFailure(ctx context.Context, node id.Node, why string) error {
	return r.q.SetDrainFailure(ctx, queries.SetDrainFailureParams{ID: node, DrainFailure: why})
}

// Revoke refuses a node's certificate for good. Once its lease has run out, the node is lost.
func (r *Registry) Revoke(ctx context.Context, node id.Node) error {
	return found(r.q.Revoke(ctx, node))
}

// CheckWelcome returns ErrRevoked for a node that is.
func (r *Registry) CheckWelcome(ctx context.Context, node id.Node) error {
	revoked, err := r.q.IsRevoked(ctx, node)
	if revoked {
		return ErrRevoked
	}
	return err
}

// Sandboxes counts those that hold room on each node.
func (r *Registry) Sandboxes(ctx context.Context) (map[id.Node]int, error) {
	rows, err := r.q.CountSandboxes(ctx)
	counts := make(map[id.Node]int, len(rows))
	for _, row := range rows {
		counts[row.NodeID] = int(row.Count)
	}
	return counts, err
}

func found(rows int64, err error) error {
	if err == nil && rows == 0 {
		return fault.Missing("node")
	}
	return err
}
