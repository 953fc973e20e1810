package snapshot

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// defaultPatience is how long a request may get nowhere, over all its attempts.
const defaultPatience = 15 * time.Second

// errRefused marks a signed URL that the bucket turned down, as it does once one expires.
var errRefused = fmt.Errorf("%w: the bucket refused a signed URL", ErrUnavailable)

// deadBucketError reports that a request ran out of patience with the bucket itself.
type deadBucketError struct {
	waited time.Duration
	last   string
}

func (e *deadBucketError) Error() string {
	return fmt.Sprintf("%v: no progress for %v: %s", ErrUnavailable, e.waited, e.last)
}

func (e *deadBucketError) Unwrap() error { return ErrUnavailable }

// transientError is a failure of one attempt that another may get past.
type transientError struct {
	cause  error
	idle   time.Duration // how long the attempt had got nowhere
	signer bool          // whether the signer failed, rather than the bucket
}

func (e *transientError) Error() string { return e.cause.Error() }

// budget counts the time that a request has spent getting nowhere. Time in which
// bytes move is free, so a slow bucket never uses it up.
type budget struct {
	patience time.Duration
	wasted   time.Duration
	pause    time.Duration
}

// stallLimit is how long the next attempt may stand still. The first leaves a
// little for a second, on a new connection.
func (b *budget) stallLimit() time.Duration {
	return min(b.patience*4/5, max(b.patience-b.wasted, b.patience/15))
}

func (b *budget) reset() { b.wasted, b.pause = 0, 0 }

// backOff returns nil, after a pause, if the attempt that failed with err is to be repeated.
func (b *budget) backOff(ctx context.Context, err error) error {
	var transient *transientError
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if !errors.As(err, &transient) {
		return err
	}
	b.pause = min(max(2*b.pause, b.patience/150), b.patience/10)
	if b.wasted += transient.idle + b.pause; b.wasted >= b.patience {
		if transient.signer {
			return fmt.Errorf("%w: cannot get signed URLs: %w", ErrUnavailable, transient.cause)
		}
		return &deadBucketError{waited: b.patience, last: transient.cause.Error()}
	}
	select {
	case <-time.After(b.pause):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// retry runs attempt until it succeeds, fails for good or uses up the budget.
func (b *budget) retry(ctx context.Context, attempt func() error) error {
	for {
		err := attempt()
		if err == nil {
			return nil
		}
		if err = b.backOff(ctx, err); err != nil {
			return err
		}
	}
}

// sign makes one attempt at a call to the signer.
func (b *budget) sign(ctx context.Context, call func(context.Context) (string, error)) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, b.stallLimit())
	defer cancel()
	start := time.Now()
	result, err := call(ctx)
	if err != nil && !errors.Is(err, ErrMissing) {
		err = &transientError{cause: err, idle: time.Since(start), signer: true}
	}
	return result, err
}
