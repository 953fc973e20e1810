package client

import (
	"context"
	"iter"
	"net/http"

	"paddock/api/wire"
)

// SandboxFilter selects the sandboxes that match all of its fields that are set.
type SandboxFilter struct {
	State    wire.SandboxState // deleted sandboxes are listed only if this is wire.Deleted
	Subject  string
	ParentID string
	Labels   map[string]string
}

// Sandbox describes a sandbox.
func (c *Client) Sandbox(ctx context.Context, sandbox string) (wire.Sandbox, error) {
	return call[wire.Sandbox](ctx, c, get("sandboxes", sandbox))
}

// Sandboxes lists sandboxes.
func (c *Client) Sandboxes(ctx context.Context, filter SandboxFilter) iter.Seq2[wire.Sandbox, error] {
	r := get("sandboxes").with("state", string(filter.State)).with("subject", filter.Subject).with("parent_id", filter.ParentID)
	for name, value := range filter.Labels {
		r.query.Add("label", name+"="+value)
	}
	return list[wire.Sandbox](ctx, c, r, "cursor")
}

// Update changes a sandbox's labels, egress or time settings.
func (c *Client) Update(ctx context.Context, sandbox string, update wire.UpdateSandbox) (wire.Sandbox, error) {
	return call[wire.Sandbox](ctx, c, newRequest(http.MethodPatch, update, "sandboxes", sandbox))
}

// SandboxEvents lists a sandbox's changes of state.
func (c *Client) SandboxEvents(ctx context.Context, sandbox string) iter.Seq2[wire.SandboxEvent, error] {
	return list[wire.SandboxEvent](ctx, c, get("sandboxes", sandbox, "events"), "cursor")
}
