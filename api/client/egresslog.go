package client

import (
	"context"
	"iter"
	"time"

	"paddock/api/wire"
)

// followInterval is the pause of a follower that has reached the end of the egress log.
const followInterval = 500 * time.Millisecond

// EgressFilter selects the egress log's entries that match all of its fields that are set.
type EgressFilter struct {
	SandboxID string
	Subject   string
	Host      string // a name, "*.name" or an address
	Decision  string // wire.Allow or wire.Deny
	Since     time.Time
}

func (f EgressFilter) request() request {
	r := get("egress-log").with("sandbox_id", f.SandboxID).with("subject", f.Subject).with("host", f.Host).with("decision", f.Decision)
	if !f.Since.IsZero() {
		r = r.with("since", f.Since.UTC().Format(time.RFC3339Nano))
	}
	return r
}

// EgressLog lists the gateway's decisions, oldest first.
func (c *Client) EgressLog(ctx context.Context, filter EgressFilter) iter.Seq2[wire.EgressEntry, error] {
	return list[wire.EgressEntry](ctx, c, filter.request(), "cursor")
}

// FollowEgressLog yields what [Client.EgressLog] does and then each new entry,
// once: one that was pending does not come again. It ends only with an error, such as ctx's.
func (c *Client) FollowEgressLog(ctx context.Context, filter EgressFilter) iter.Seq2[wire.EgressEntry, error] {
	return func(yield func(wire.EgressEntry, error) bool) {
		r := filter.request()
		for {
			page, err := call[wire.EgressLog](ctx, c, r)
			if err != nil {
				yield(wire.EgressEntry{}, err)
				return
			}
			for _, entry := range page.Items {
				if !yield(entry, nil) {
					return
				}
			}
			r = r.with("cursor", page.ResumeCursor)
			if page.NextCursor != nil {
				continue
			}
			if err := sleep(ctx, followInterval); err != nil {
				yield(wire.EgressEntry{}, err)
				return
			}
		}
	}
}
