package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"paddock/api/wire"
)

// request is one call, which may take several attempts.
type request struct {
	method   string
	path     []string // the segments after /v1, not escaped
	query    url.Values
	header   http.Header
	body     any           // sent as JSON, unless nil
	upload   io.Reader     // sent as it is, and so only once
	patience time.Duration // the default is MaxWait
}

func newRequest(method string, body any, path ...string) request {
	return request{method: method, path: path, body: body, query: url.Values{}, header: http.Header{}}
}

func get(path ...string) request            { return newRequest(http.MethodGet, nil, path...) }
func post(body any, path ...string) request { return newRequest(http.MethodPost, body, path...) }
func remove(path ...string) request         { return newRequest(http.MethodDelete, nil, path...) }

// with sets a query parameter, unless its value is empty.
func (r request) with(name, value string) request {
	if value != "" {
		r.query.Set(name, value)
	}
	return r
}

// target returns the escaped path and query. No segment can lead to another route.
func (r request) target() (string, error) {
	if slices.Contains(r.path, "") {
		return "", errors.New("an ID or name is empty")
	}
	var target strings.Builder
	target.WriteString("/v1")
	for _, segment := range r.path {
		escaped := url.PathEscape(segment)
		if segment == "." || segment == ".." {
			escaped = strings.Repeat("%2E", len(segment))
		}
		target.WriteString("/" + escaped)
	}
	if len(r.query) > 0 {
		target.WriteString("?" + r.query.Encode())
	}
	return target.String(), nil
}

// prepare builds the HTTP request that every attempt copies.
func (c *Client) prepare(r request) (*http.Request, error) {
	target, err := r.target()
	if err != nil {
		return nil, err
	}
	body, contentType := r.upload, "application/octet-stream"
	if r.body != nil {
		var encoded bytes.Buffer
		encoder := json.NewEncoder(&encoded)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(r.body); err != nil {
			return nil, err
		}
		body, contentType = &encoded, "application/json"
	}
	prepared, err := http.NewRequest(r.method, c.url+target, body)
	if err != nil {
		return nil, err
	}
	maps.Copy(prepared.Header, r.header)
	prepared.Header.Set("Authorization", c.authorization)
	prepared.Header.Set("User-Agent", "paddock-go")
	if body != nil {
		prepared.Header.Set("Content-Type", contentType)
	}
	if r.method == http.MethodPost && c.retryWindow > 0 {
		prepared.Header.Set("Idempotency-Key", rand.Text())
	}
	return prepared, nil
}

// do makes attempts at r until one gets a successful reply that accept takes.
// accept owns the reply's body.
func (c *Client) do(ctx context.Context, r request, accept func(*reply) error) error {
	prepared, err := c.prepare(r)
	if err != nil {
		return err
	}
	retry := c.newRetrier()
	for {
		body, retryAfter, err := c.attempt(ctx, r, prepared)
		if err == nil {
			err = accept(body)
		}
		if err == nil || r.upload != nil {
			return err
		}
		if err := retry.pause(ctx, err, retryAfter); err != nil {
			return err
		}
	}
}

// attempt sends a copy of prepared. It returns the body of a successful reply,
// or an error with the Retry-After that came with it.
func (c *Client) attempt(ctx context.Context, r request, prepared *http.Request) (*reply, time.Duration, error) {
	reply := c.newReply(ctx, cmp.Or(r.patience, MaxWait))
	if r.upload != nil {
		reply.timer.Stop() // an upload takes as long as its source does
	}
	outgoing := prepared.WithContext(reply.ctx)
	if prepared.GetBody != nil {
		outgoing.Body, _ = prepared.GetBody() // it reads from memory, and cannot fail
	}
	response, err := c.http.Do(outgoing) //nolint:bodyclose // reply closes it
	reply.timer.Stop()
	if err != nil {
		defer reply.cancel(nil)
		if wasAccepted(err) {
			c.reached.Store(true)
		}
		return nil, 0, reply.explain(err)
	}
	c.reached.Store(true)
	reply.response, reply.body, response.Body = response, response.Body, reply
	if response.StatusCode >= http.StatusMultipleChoices {
		defer reply.Close()
		return nil, parseRetryAfter(response.Header), readProblem(response)
	}
	return reply, 0, nil
}

// call sends r and decodes its JSON reply.
func call[T any](ctx context.Context, c *Client, r request) (T, error) {
	var result T
	err := c.do(ctx, r, func(body *reply) error {
		defer body.Close()
		data, err := io.ReadAll(io.LimitReader(body, MaxReplyBytes+1))
		if err != nil {
			return err
		}
		if len(data) > MaxReplyBytes {
			return fmt.Errorf("the reply from %s is over %d bytes", c.url, MaxReplyBytes)
		}
		if err := json.Unmarshal(data, &result); err != nil {
			return fmt.Errorf("the reply from %s is not Paddock's JSON: %w", c.url, err)
		}
		return nil
	})
	return result, err
}

// send sends a request whose reply has no body.
func (c *Client) send(ctx context.Context, r request) error {
	return c.do(ctx, r, (*reply).Close)
}

// open sends r and returns its reply as a stream.
func (c *Client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	stream, err := c.openReply(ctx, r)
	if err != nil {
		return nil, err
	}
	return stream, nil
}

func (c *Client) openReply(ctx context.Context, r request) (stream *reply, err error) {
	err = c.do(ctx, r, func(body *reply) error {
		stream = body
		return nil
	})
	return stream, err
}

// list yields the items of every page. Each page's next_cursor goes into the
// query parameter named cursor.
func list[T any](ctx context.Context, c *Client, first request, cursor string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		r := first
		r.query = maps.Clone(first.query)
		for {
			page, err := call[wire.List[T]](ctx, c, r)
			if err != nil {
				var none T
				yield(none, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if page.NextCursor == nil || *page.NextCursor == r.query.Get(cursor) {
				return
			}
			r.query.Set(cursor, *page.NextCursor)
		}
	}
}

// Collect gathers the items of a list. On an error it returns those before it too.
func Collect[T any](items iter.Seq2[T, error]) ([]T, error) {
	all := []T{}
	for item, err := range items {
		if err != nil {
			return all, err
		}
		all = append(all, item)
	}
	return all, nil
}
