package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// reply is the body of one attempt's answer. It hangs up on a server that is
// silent for too long. Only time spent waiting counts, so a slow reader is safe.
type reply struct {
	server   string
	caller   context.Context
	ctx      context.Context
	cancel   context.CancelCauseFunc
	patience time.Duration
	timer    *time.Timer
	body     io.ReadCloser
	response *http.Response // for its length and trailers
}

// newReply starts the wait for an answer's headers.
func (c *Client) newReply(ctx context.Context, patience time.Duration) *reply {
	r := &reply{server: c.url, caller: ctx, patience: patience}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	r.timer = time.AfterFunc(patience, func() { r.cancel(fmt.Errorf("the server was silent for %s", patience)) })
	return r
}

func (r *reply) Read(p []byte) (int, error) {
	r.timer.Reset(r.patience)
	n, err := r.body.Read(p)
	r.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = r.explain(err)
	}
	return n, err
}

func (r *reply) Close() error {
	defer r.cancel(nil)
	return r.body.Close()
}

// explain tells the caller's own cancellation from a failed connection.
func (r *reply) explain(err error) error {
	if r.caller.Err() != nil {
		return r.caller.Err()
	}
	if silence := context.Cause(r.ctx); silence != nil {
		err = silence
	} else if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	return &ConnectionError{URL: r.server, Err: err}
}
