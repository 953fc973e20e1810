package client

import (
	"context"
	"iter"

	"paddock/api/wire"
)

// CreateKey makes an API key. Its secret is shown only in this result.
func (c *Client) CreateKey(ctx context.Context, key wire.CreateKey) (wire.CreatedKey, error) {
	return call[wire.CreatedKey](ctx, c, post(key, "api-keys"))
}

// Key describes the API key with this ID.
func (c *Client) Key(ctx context.Context, key string) (wire.Key, error) {
	return call[wire.Key](ctx, c, get("api-keys", key))
}

// Keys lists the API keys that are bound to a subject, or all for "".
func (c *Client) Keys(ctx context.Context, subject string) iter.Seq2[wire.Key, error] {
	return list[wire.Key](ctx, c, get("api-keys").with("subject", subject), "cursor")
}

// RevokeKey ends the API key with this ID at once.
func (c *Client) RevokeKey(ctx context.Context, key string) error {
	return c.send(ctx, remove("api-keys", key))
}
