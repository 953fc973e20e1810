package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"paddock/api/wire"
)

const (
	// CleanupTimeout is how long Stream and Run go on with each step after their
	// context has ended, so as to leave nothing running.
	CleanupTimeout = 30 * time.Second
	// DefaultLease is the timeout of Run's sandbox, unless the caller gives one.
	DefaultLease = 2 * time.Minute

	maxRenewPeriod = 30 * time.Second
)

// Stream starts a process, attaches stdio, and returns how the process ended.
// If ctx ends or stdio fails first, it kills the process.
func (c *Client) Stream(ctx context.Context, sandbox string, start wire.StartProcess, stdio Stdio) (wire.Exit, error) {
	start.OpenStdin = start.OpenStdin || stdio.Stdin != nil
	process, err := outlast(ctx, func(ctx context.Context) (wire.StartedProcess, error) { return c.Start(ctx, sandbox, start) })
	if err != nil {
		return wire.Exit{}, err
	}
	exit, err := c.Attach(ctx, sandbox, process.ID, stdio)
	if err == nil {
		return exit, nil
	}
	killCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), CleanupTimeout)
	defer cancel()
	killErr := c.Kill(killCtx, sandbox, process.ID)
	if killErr != nil && !hasStatus(killErr, http.StatusNotFound) && !hasStatus(killErr, http.StatusConflict) {
		err = errors.Join(err, &CleanupError{What: "process " + process.ID, Err: killErr})
	}
	return exit, err
}

// Run streams one process in a new sandbox, which it deletes afterwards, also
// if ctx ends. The sandbox's timeout is a lease: Run renews it while the process
// runs, so that the sandbox expires only if the caller dies.
//
// If only the delete fails, the exit is valid and the error is a *CleanupError itself.
func (c *Client) Run(ctx context.Context, create wire.CreateSandbox, start wire.StartProcess, stdio Stdio) (wire.Exit, error) {
	if create.TimeoutSeconds == nil {
		create.TimeoutSeconds = new(int64(DefaultLease.Seconds()))
	}
	op, err := outlast(ctx, func(ctx context.Context) (wire.Operation, error) { return c.Create(ctx, create) })
	if op.SandboxID == nil {
		if err == nil {
			err = fmt.Errorf("the reply from %s names no sandbox", c.url)
		}
		return wire.Exit{}, err
	}
	var exit wire.Exit
	if err == nil {
		exit, err = c.runLeased(ctx, *op.SandboxID, *create.TimeoutSeconds, start, stdio)
	}
	_, deleteErr := outlast(ctx, func(ctx context.Context) (wire.Operation, error) { return c.Delete(ctx, *op.SandboxID) })
	if deleteErr == nil {
		return exit, err
	}
	left := &CleanupError{What: "sandbox " + *op.SandboxID, Err: deleteErr}
	if err == nil {
		return exit, left
	}
	return exit, errors.Join(err, left)
}

func (c *Client) runLeased(ctx context.Context, sandbox string, leaseSeconds int64, start wire.StartProcess, stdio Stdio) (wire.Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go c.renew(ctx, sandbox, leaseSeconds)
	start.OpenStdin = start.OpenStdin || stdio.Stdin != nil
	process, err := c.Start(ctx, sandbox, start)
	if err != nil {
		return wire.Exit{}, err
	}
	return c.Attach(ctx, sandbox, process.ID, stdio)
}

// renew keeps a sandbox's deadline ahead until ctx ends. A failure is left to
// the next renewal; should the sandbox expire, the process's stream says so.
func (c *Client) renew(ctx context.Context, sandbox string, leaseSeconds int64) {
	const renewalsInLease = 4
	period := time.Duration(min(leaseSeconds, renewalsInLease*int64(maxRenewPeriod.Seconds()))) * time.Second / renewalsInLease
	for sleep(ctx, period) == nil {
		attempt, cancel := context.WithTimeout(ctx, maxRenewPeriod)
		_, _ = c.Update(attempt, sandbox, wire.UpdateSandbox{Timing: wire.Timing{TimeoutSeconds: &leaseSeconds}})
		cancel()
	}
}

// outlast gives step a context that ends CleanupTimeout after ctx does. A call
// that makes something must be heard out, or there is no ID to clean up by.
func outlast[T any](ctx context.Context, step func(context.Context) (T, error)) (T, error) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		_ = sleep(longer, CleanupTimeout)
		cancel()
	})()
	return step(longer)
}

// CleanupError means that Stream could not kill its process, or Run could not delete its sandbox.
type CleanupError struct {
	What string
	Err  error
}

func (e *CleanupError) Error() string {
	return fmt.Sprintf("%s may still be running: %v", e.What, e.Err)
}

func (e *CleanupError) Unwrap() error { return e.Err }
