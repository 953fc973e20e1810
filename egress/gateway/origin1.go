package gateway

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"time"
)

const (
	maxInterimResponses = 8
	originWriteBytes    = 16 << 10
	// uploadGrace is how long a connection waits, to be reused, for a body that the origin answered early.
	uploadGrace = 50 * time.Millisecond
)

// An http1Origin carries one request at a time, on the goroutine that serves it.
type http1Origin struct {
	*origin
	pool          *pool
	key           originKey
	declinedHTTP2 bool
	socket        *originSocket
	stream        net.Conn // socket, or TLS over it
	limit         io.LimitedReader
	in            *bufio.Reader
	out           *bufio.Writer
	expiry        *time.Timer // guarded by the pool's lock
}

func newHTTP1Origin(p *pool, o *origin, c call, socket *originSocket, stream net.Conn) *http1Origin {
	h := &http1Origin{origin: o, pool: p, key: c.key, declinedHTTP2: c.http2, socket: socket, stream: stream}
	h.limit.R = stream
	h.in, h.out = bufio.NewReader(&h.limit), bufio.NewWriterSize(stream, originWriteBytes)
	return h
}

func (o *http1Origin) roundTrip(ctx context.Context, c call) (response, bool, error) {
	if err := c.before(o.addr); err != nil {
		o.pool.keep(o)
		return response{}, false, err
	}
	if err := ctx.Err(); err != nil {
		o.close()
		return response{}, false, err
	}
	stop := context.AfterFunc(ctx, o.close)
	var written chan error
	if c.request.Body == nil {
		_ = o.write(c) // the read fails too
	} else { // an origin may answer before it has read the body
		written = make(chan error, 1)
		go func() { written <- o.write(c) }()
	}
	r, unanswered, err := o.readHead(c.request) //nolint:bodyclose // closing would read it to its end
	if err != nil {
		stop()
		o.close()
		return response{}, unanswered, err
	}
	body := &trackedBody{Reader: r.Body, ended: r.Body == http.NoBody}
	r.Body = io.NopCloser(body)
	return response{Response: r, from: o, close: func() {
		o.socket.beforeWait = nil
		reusable := body.ended && !r.Close && r.StatusCode != http.StatusSwitchingProtocols && o.in.Buffered() == 0 && succeeded(written)
		if stop() && reusable {
			o.pool.keep(o)
		} else {
			o.close()
		}
	}}, false, nil
}

func (o *http1Origin) write(c call) error {
	err := c.request.Write(o.out)
	if err == nil {
		return o.out.Flush()
	}
	if c.body.broken.Load() {
		o.close() // or the origin would wait for the rest
	}
	return err
}

func succeeded(written chan error) bool {
	if written == nil {
		return true
	}
	select {
	case err := <-written:
		return err == nil
	case <-time.After(uploadGrace):
		return false
	}
}

func (o *http1Origin) readHead(request *http.Request) (r *http.Response, unanswered bool, err error) {
	o.limit.N = maxResponseHeaderBytes
	if _, err := o.in.Peek(1); err != nil {
		return nil, true, err
	}
	for range maxInterimResponses {
		if r, err = http.ReadResponse(o.in, request); err != nil {
			if o.limit.N == 0 {
				err = replyError("the origin's headers are too large")
			}
			return nil, false, err
		}
		if r.StatusCode >= http.StatusOK || r.StatusCode == http.StatusSwitchingProtocols {
			o.limit.N = math.MaxInt64
			return r, false, nil
		}
	}
	return nil, false, replyError("the origin sent too many interim responses")
}

type trackedBody struct {
	io.Reader
	ended bool
}

func (b *trackedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.ended = errors.Is(err, io.EOF)
	return n, err
}
