package nodes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"paddock/fleet/nodes/internal/queries"
	"paddock/fleet/workerpb"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const (
	// WatchPeriod is how often every server should call Watch.
	WatchPeriod = time.Second
	// SeverTime is how long after a node is lost every server has cut its connections to it.
	SeverTime = 3 * WatchPeriod

	// DefaultLostAfter is how long a node may be silent, while servers and database are healthy.
	DefaultLostAfter = time.Minute
	// MinLostAfter is the lease, and time for the worker to act on its end.
	MinLostAfter = workerpb.Lease + 5*time.Second
	// RestartTime is how long a worker that was stopped on purpose may take to come back.
	RestartTime = 10 * time.Minute

	// CodeLost is the code of the fault, and the end reason, for what was on a lost node.
	CodeLost = "node_lost"
)

// Lost is the fault for what was on a lost node.
func Lost() *fault.Error {
	return fault.New(fault.Unavailable, CodeLost, "the sandbox's node has been lost")
}

// Watch marks lost the nodes that have been silent for lostAfter, returns those, and cuts this server's
// connections to lost nodes. Time in which no server reached the database is not counted. If most nodes
// are silent, the fault is more likely ours: then it marks only revoked ones, and its error says so.
// That time is not counted either, or the last nodes to reconnect would be lost.
func (r *Registry) Watch(ctx context.Context, lostAfter time.Duration) (marked []id.Node, err error) {
	all, err := r.List(ctx)
	if err != nil {
		return nil, err
	}
	health, err := r.q.Health(ctx) // last, so that it knows of any outage that those silences include
	if err != nil {
		return nil, err
	}
	r.sever(all)
	r.view.set(all)
	if health.Restoring || duration(health.Idle) > workerpb.Lease { // the reconciler has yet to notice an outage
		return nil, nil
	}
	expected, silent := 0, 0
	for _, node := range all {
		if node.LostAt == nil && !node.Revoked && !node.Away {
			if expected++; !node.Live() {
				silent++
			}
		}
	}
	mostSilent := 2*silent > expected || expected == 0
	var held error
	for _, node := range all {
		wait := lostAfter
		if node.Away {
			wait = max(wait, RestartTime)
		}
		switch {
		case node.LostAt != nil:
			continue
		case node.Revoked:
			wait = MinLostAfter
		case node.Silence < wait:
			continue
		case mostSilent:
			held = fmt.Errorf("most nodes are silent, %s among them, so none is marked lost; if one is gone, run paddock admin node lose", node.ID)
			continue
		case duration(health.Healthy) < wait:
			continue
		}
		if rows, failure := r.q.Lose(ctx, queries.LoseParams{ID: node.ID, Seconds: wait.Seconds()}); rows > 0 {
			marked = append(marked, node.ID)
		} else {
			err = errors.Join(err, failure)
		}
	}
	if mostSilent && (silent > 0 || held != nil) {
		err = errors.Join(err, r.q.DoubtHealth(ctx))
	}
	return marked, errors.Join(err, held)
}

// Lose marks a node lost on an operator's word, if its lease has run out.
func (r *Registry) Lose(ctx context.Context, node id.Node) error {
	rows, err := r.q.Lose(ctx, queries.LoseParams{ID: node, Seconds: MinLostAfter.Seconds()})
	if err != nil || rows > 0 {
		return err
	}
	if _, err := r.Get(ctx, node); err != nil {
		return err
	}
	return fault.New(fault.Conflict, "node_alive", "the node has reported within %s, so its sandboxes may still send; drain or revoke it", MinLostAfter)
}

// Readmit renews the lease of a lost node that has reported no VM, unless a sandbox has yet
// to be taken from it or stopped on it. It reports whether it did.
func (r *Registry) Readmit(ctx context.Context, node id.Node) (bool, error) {
	rows, err := r.q.Readmit(ctx, node)
	return rows > 0, err
}
