package client

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"time"

	"paddock/api/wire"
)

// The pause between attempts doubles from the first of these to the second.
const (
	firstPause = 25 * time.Millisecond
	maxPause   = 2 * time.Second
)

// retrier paces the attempts at one request.
type retrier struct {
	client *Client
	giveUp time.Time // zero until the first failure
	next   time.Duration
}

func (c *Client) newRetrier() retrier { return retrier{client: c, next: firstPause} }

// pause returns nil when it is time for another attempt, or else the error to end with.
func (r *retrier) pause(ctx context.Context, failure error, retryAfter time.Duration) error {
	if !r.mayPass(failure) {
		return failure
	}
	if r.giveUp.IsZero() {
		r.giveUp = time.Now().Add(r.client.retryWindow)
	}
	pause := max(r.next/2+rand.N(r.next/2), retryAfter)
	if pause > time.Until(r.giveUp) {
		return failure
	}
	r.next = min(2*r.next, maxPause)
	return sleep(ctx, pause)
}

func (r *retrier) mayPass(failure error) bool {
	if problem, ok := errors.AsType[*wire.Problem](failure); ok {
		return problem.Retryable && problem.Status != http.StatusTooManyRequests
	}
	_, cut := errors.AsType[*ConnectionError](failure)
	return cut && r.client.reached.Load()
}

// wasAccepted reports whether err broke a connection that the server had accepted.
func wasAccepted(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op == "read" || op.Op == "write"
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// parseRetryAfter returns 0 unless the header is a number of seconds.
func parseRetryAfter(header http.Header) time.Duration {
	seconds, err := strconv.ParseUint(header.Get("Retry-After"), 10, 32)
	if err != nil {
		return 0
	}
	return time.Duration(seconds) * time.Second
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
