package client

import (
	"context"
	"strconv"

	"paddock/api/wire"
)

// CreatePreview returns an address of a sandbox's port that works as it is.
func (c *Client) CreatePreview(ctx context.Context, sandbox string, create wire.CreatePreview) (wire.Preview, error) {
	return call[wire.Preview](ctx, c, post(create, "sandboxes", sandbox, "previews"))
}

// Previews returns the settings of a sandbox's ports, without their tokens.
func (c *Client) Previews(ctx context.Context, sandbox string) (wire.Previews, error) {
	return call[wire.Previews](ctx, c, get("sandboxes", sandbox, "previews"))
}

// DeletePreview makes a port private, and ends every link to it.
func (c *Client) DeletePreview(ctx context.Context, sandbox string, port int) error {
	return c.send(ctx, remove("sandboxes", sandbox, "previews", strconv.Itoa(port)))
}
