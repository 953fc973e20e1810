package client

import (
	"context"
	"fmt"
	"time"

	"paddock/api/wire"
)

const (
	// preferWait is under the minute after which proxies commonly cut a silent request.
	preferWait = "wait=50"
	// minPollPeriod paces the polling of a server that does not wait.
	minPollPeriod = 100 * time.Millisecond
)

// Create makes a sandbox, whose ID is the operation's SandboxID.
//
// Like every method that returns an operation, it waits for the end, and a
// failed operation is also returned as its *wire.Problem. With a nil error,
// Result is not nil. An operation that has begun goes on if ctx ends.
func (c *Client) Create(ctx context.Context, sandbox wire.CreateSandbox) (wire.Operation, error) {
	return c.operate(ctx, post(sandbox, "sandboxes"))
}

// Delete ends a sandbox, in any state.
func (c *Client) Delete(ctx context.Context, sandbox string) (wire.Operation, error) {
	return c.operate(ctx, remove("sandboxes", sandbox))
}

// Pause freezes a sandbox in memory.
func (c *Client) Pause(ctx context.Context, sandbox string) (wire.Operation, error) {
	return c.operate(ctx, post(nil, "sandboxes", sandbox, "pause"))
}

// Suspend stores a sandbox, and frees what it holds on its worker.
func (c *Client) Suspend(ctx context.Context, sandbox string) (wire.Operation, error) {
	return c.operate(ctx, post(nil, "sandboxes", sandbox, "suspend"))
}

// Wake undoes a pause or a suspend.
func (c *Client) Wake(ctx context.Context, sandbox string, wake wire.Wake) (wire.Operation, error) {
	return c.operate(ctx, post(wake, "sandboxes", sandbox, "wake"))
}

// Fork copies a sandbox with its memory. The copies are Result.SandboxIDs.
func (c *Client) Fork(ctx context.Context, sandbox string, fork wire.Fork) (wire.Operation, error) {
	return c.operate(ctx, post(fork, "sandboxes", sandbox, "fork"))
}

// Checkpoint stores this moment of a sandbox as Result.CheckpointID.
func (c *Client) Checkpoint(ctx context.Context, sandbox string, checkpoint wire.CreateCheckpoint) (wire.Operation, error) {
	return c.operate(ctx, post(checkpoint, "sandboxes", sandbox, "checkpoints"))
}

// Rollback returns a sandbox to one of its checkpoints.
func (c *Client) Rollback(ctx context.Context, sandbox string, rollback wire.Rollback) (wire.Operation, error) {
	return c.operate(ctx, post(rollback, "sandboxes", sandbox, "rollback"))
}

// EraseSubject deletes a subject's sandboxes and snapshots.
func (c *Client) EraseSubject(ctx context.Context, subject string) (wire.Operation, error) {
	return c.operate(ctx, remove("subjects", subject))
}

// Wait waits for the end of an operation that has already begun.
func (c *Client) Wait(ctx context.Context, operation string) (wire.Operation, error) {
	return c.operate(ctx, get("operations", operation))
}

// operate sends r, and polls its operation to the end. With an error it returns
// the operation as last seen.
func (c *Client) operate(ctx context.Context, r request) (op wire.Operation, err error) {
	for {
		asked := time.Now()
		r.header.Set("Prefer", preferWait)
		latest, err := call[wire.Operation](ctx, c, r)
		if err != nil {
			return op, err
		}
		op = latest
		switch {
		case op.State == wire.OperationSucceeded:
			if op.Result == nil {
				op.Result = &wire.OperationResult{}
			}
			return op, nil
		case op.Error != nil:
			return op, op.Error
		case op.Ended() || op.ID == "":
			return op, fmt.Errorf("the reply from %s is not a whole operation", c.url)
		}
		if err := sleep(ctx, minPollPeriod-time.Since(asked)); err != nil {
			return op, err
		}
		r = get("operations", op.ID)
	}
}
