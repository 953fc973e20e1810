package client

import (
	"context"
	"fmt"
	"iter"

	"paddock/api/wire"
)

// GetCheckpoint describes a checkpoint. [Client.Checkpoint] takes one.
func (c *Client) GetCheckpoint(ctx context.Context, checkpoint string) (wire.Checkpoint, error) {
	return call[wire.Checkpoint](ctx, c, get("checkpoints", checkpoint))
}

// Checkpoints lists a subject's checkpoints, or all for "", newest first.
func (c *Client) Checkpoints(ctx context.Context, subject string) iter.Seq2[wire.Checkpoint, error] {
	return list[wire.Checkpoint](ctx, c, get("checkpoints").with("subject", subject), "cursor")
}

// SandboxCheckpoints lists one sandbox's checkpoints, newest first.
func (c *Client) SandboxCheckpoints(ctx context.Context, sandbox string) iter.Seq2[wire.Checkpoint, error] {
	return list[wire.Checkpoint](ctx, c, get("sandboxes", sandbox, "checkpoints"), "cursor")
}

// FindCheckpoint returns the sandbox's checkpoint with this ID, or else its newest with this name.
func (c *Client) FindCheckpoint(ctx context.Context, sandbox, idOrName string) (wire.Checkpoint, error) {
	var named wire.Checkpoint
	for checkpoint, err := range c.SandboxCheckpoints(ctx, sandbox) {
		if err != nil || checkpoint.ID == idOrName {
			return checkpoint, err
		}
		if named.ID == "" && idOrName != "" && checkpoint.Name == idOrName {
			named = checkpoint
		}
	}
	if named.ID == "" {
		return named, fmt.Errorf("sandbox %s has no checkpoint with the ID or name %q", sandbox, idOrName)
	}
	return named, nil
}

// DeleteCheckpoint deletes a checkpoint.
func (c *Client) DeleteCheckpoint(ctx context.Context, checkpoint string) error {
	return c.send(ctx, remove("checkpoints", checkpoint))
}
