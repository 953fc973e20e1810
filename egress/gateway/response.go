package gateway

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/net/http/httpguts"

	"paddock/egress/gateway/scrub"
)

const errUnreadable = replyError("the origin's reply is encoded in a way that cannot be checked for secrets")

var (
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	// The guest is close by, so its gzip is only a wrapping.
	gzipWriters = sync.Pool{New: func() any {
		w, _ := gzip.NewWriterLevel(nil, gzip.NoCompression) // the level is valid
		return w
	}}
)

func hasBody(method string, status int) bool {
	return method != http.MethodHead && status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified
}

// askForReadable keeps a request from asking for a reply in which the scrubber
// could miss a secret.
func (x *exchange) askForReadable(out *http.Request) {
	h := out.Header
	delete(h, "Sec-Websocket-Extensions")
	delete(h, "Grpc-Accept-Encoding")
	delete(h, "Request-Range")
	if ranges := h["Range"]; ranges != nil {
		delete(h, "Range") // an origin may always send the whole
		if x.window = parseWindow(ranges[0], x.session.scrubber.Longest()); x.window != nil {
			h["Range"] = []string{x.window.widened()}
		}
	}
	encoding := "identity"
	if x.window == nil && strings.Contains(h.Get("Accept-Encoding"), "gzip") {
		encoding = "gzip"
	}
	h["Accept-Encoding"] = []string{encoding}
}

// isGzip says how a body is encoded, or fails if the scrubber cannot read it.
func isGzip(h http.Header) (bool, error) {
	if grpc := h.Get("Grpc-Encoding"); grpc != "" && grpc != "identity" {
		return false, errUnreadable
	}
	switch strings.ToLower(strings.Join(h["Content-Encoding"], ",")) {
	case "", "identity":
		return false, nil
	case "gzip", "x-gzip":
		return true, nil
	}
	return false, errUnreadable
}

// cleanHeader makes an origin's header or trailer fit for the guest.
func (x *exchange) cleanHeader(h http.Header) {
	dropHopByHop(h)
	delete(h, "Alt-Svc") // it offers QUIC, or another host
	set := &x.session.scrubber
	for name, values := range h {
		if !httpguts.ValidHeaderFieldName(name) || set.String(name) != name {
			delete(h, name)
		}
		for i, value := range values {
			values[i] = set.String(value)
		}
	}
}

func (x *exchange) start(r response, length int64) {
	x.cleanHeader(r.Header)
	x.entry.Status, x.started = r.StatusCode, true
	x.reply.start(r.StatusCode, r.Header, length)
}

func (x *exchange) respond(r response) error {
	length, body := r.ContentLength, hasBody(x.asked.Method, r.StatusCode)
	if !body && x.asked.Method != http.MethodHead || len(r.Trailer) > 0 {
		length = -1
	}
	var to io.Writer = x.reply
	if x.scrubbing && r.StatusCode == http.StatusPartialContent {
		var err error
		if length, err = x.window.narrow(r.Response); err != nil {
			return err
		}
		to = x.window.trim(to)
	}
	if !body || length == 0 {
		x.start(r, length)
		return x.finish(r, nil)
	}
	if x.scrubbing {
		zipped, err := isGzip(r.Header)
		if err != nil || zipped && r.StatusCode == http.StatusPartialContent {
			return errUnreadable
		}
		if zipped {
			return x.respondGzip(r)
		}
	}
	x.start(r, length)
	return x.finish(r, x.copyBody(to, r.Body, r))
}

func (x *exchange) finish(r response, err error) error {
	if err != nil {
		return err
	}
	x.cleanHeader(r.Trailer)
	return x.reply.finish(r.Trailer)
}

func (x *exchange) respondGzip(r response) error {
	dropDigests(r.Header)
	r.ContentLength = -1
	x.start(r, -1)
	if err := x.flushBeforeWait(r); err != nil {
		return err
	}
	from, to := gzipReaders.Get().(*gzip.Reader), gzipWriters.Get().(*gzip.Writer)
	defer gzipReaders.Put(from)
	defer gzipWriters.Put(to)
	if err := from.Reset(r.Body); errors.Is(err, io.EOF) {
		return x.finish(r, nil)
	} else if err != nil {
		return err
	}
	to.Reset(x.reply)
	if err := x.copyBody(flushingGzip{to}, from, r); err != nil {
		return err
	}
	return x.finish(r, to.Close())
}

type flushingGzip struct{ *gzip.Writer }

func (w flushingGzip) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if err != nil {
		return n, err
	}
	return n, w.Flush()
}

// dropDigests removes what describes the exact bytes that the origin sent.
func dropDigests(h http.Header) {
	delete(h, "Content-Md5")
	delete(h, "Content-Digest")
}

// flushBeforeWait sees to it that the guest has all there is, before the gateway
// waits for more. So a download is batched, and an event is not delayed.
func (x *exchange) flushBeforeWait(r response) error {
	if r.from == nil {
		got := x.entry.BytesReceived
		if got == r.ContentLength || got == 0 && r.ContentLength > 0 && r.ContentLength <= copyBytes {
			return nil // the rest is at hand, or soon will be
		}
		return x.reply.flush()
	}
	if r.from.socket.beforeWait == nil {
		r.from.socket.beforeWait = x.reply.flush
	}
	return nil
}

func (x *exchange) copyBody(to io.Writer, from io.Reader, r response) error {
	buffer := copyBuffers.Get().(*[copyBytes]byte)
	defer copyBuffers.Put(buffer)
	stream := x.session.scrubber.Stream(x.asked.Host())
	for {
		if err := x.flushBeforeWait(r); err != nil {
			return err
		}
		n, readErr := from.Read(buffer[:])
		x.entry.BytesReceived += int64(n)
		if err := writeScrubbed(to, stream, buffer[:n], errors.Is(readErr, io.EOF)); err != nil {
			return err
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		} else if readErr != nil {
			return readErr
		}
	}
}

func writeScrubbed(to io.Writer, stream *scrub.Stream, chunk []byte, last bool) (err error) {
	if ready := stream.Next(chunk); len(ready) > 0 {
		_, err = to.Write(ready)
	}
	if last && err == nil {
		if rest := stream.End(); len(rest) > 0 {
			_, err = to.Write(rest)
		}
	}
	return err
}
