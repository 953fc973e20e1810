package client

import (
	"context"
	"iter"
	"net/http"

	"paddock/api/wire"
)

// Templates lists the tenant's templates, newest first, and then the platform's.
func (c *Client) Templates(ctx context.Context) iter.Seq2[wire.Template, error] {
	return list[wire.Template](ctx, c, get("templates"), "cursor")
}

// Template describes a template, given as a name, NAME:TAG, its ID or a build's.
func (c *Client) Template(ctx context.Context, ref string) (wire.Template, error) {
	return call[wire.Template](ctx, c, get("templates", ref))
}

// SetPool says how many VMs of a template's default tag are kept ready.
func (c *Client) SetPool(ctx context.Context, template string, size int) (wire.Template, error) {
	return call[wire.Template](ctx, c, newRequest(http.MethodPatch, wire.UpdateTemplate{PoolSize: size}, "templates", template))
}

// Tag moves a tag to the build that ref names.
func (c *Client) Tag(ctx context.Context, ref, tag string) (wire.Template, error) {
	return call[wire.Template](ctx, c, newRequest(http.MethodPut, nil, "templates", ref, "tags", tag))
}

// Untag removes a template's tag, if it has it.
func (c *Client) Untag(ctx context.Context, template, tag string) error {
	return c.send(ctx, remove("templates", template, "tags", tag))
}

// DeleteTemplate deletes a template with its builds. Its sandboxes and their snapshots are not affected.
func (c *Client) DeleteTemplate(ctx context.Context, template string) error {
	return c.send(ctx, remove("templates", template))
}
