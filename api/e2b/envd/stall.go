package envd

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"paddock/fleet/access"
	"paddock/tenants/fault"
)

// refusedUploadWait is how long the rest of a refused upload is read and thrown away.
// Most clients read no answer until they have sent all.
const refusedUploadWait = 10 * time.Second

// reply gives up on a client that takes nothing for access.MaxStall.
type reply struct {
	http.ResponseWriter
	status int
	forced int // replaces any status but 200
}

func (r *reply) WriteHeader(status int) {
	if status < http.StatusOK { // a guest's interim reply would carry its headers
		return
	} else if status != http.StatusOK {
		status = cmp.Or(r.forced, status)
	}
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}

func (r *reply) Write(data []byte) (int, error) {
	r.status = cmp.Or(r.status, http.StatusOK)
	_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(time.Now().Add(access.MaxStall))
	return r.ResponseWriter.Write(data)
}

func (r *reply) Flush() { _ = http.NewResponseController(r.ResponseWriter).Flush() } // the next write fails too

func (r *reply) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// requestBody gives up on a client that sends nothing for access.MaxStall.
// A transport may still be reading it when its handler has returned.
type requestBody struct {
	io.ReadCloser
	control *http.ResponseController

	mu       sync.Mutex
	released bool
}

func newRequestBody(w http.ResponseWriter, r *http.Request) *requestBody {
	return &requestBody{ReadCloser: r.Body, control: http.NewResponseController(w)}
}

func (b *requestBody) Read(buffer []byte) (int, error) {
	if !b.setDeadline(time.Now().Add(access.MaxStall)) {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.ReadCloser.Read(buffer)
	if err == io.EOF { // or the deadline would end a long reply
		b.setDeadline(time.Time{})
	}
	return n, err
}

func (b *requestBody) setDeadline(deadline time.Time) (open bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.released {
		_ = b.control.SetReadDeadline(deadline)
	}
	return !b.released
}

func (b *requestBody) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.released = true
}

func (b *requestBody) discard() {
	b.release()
	_ = b.control.SetReadDeadline(time.Now().Add(refusedUploadWait))
	if _, err := io.Copy(io.Discard, b.ReadCloser); err == nil {
		_ = b.control.SetReadDeadline(time.Time{})
	}
}

// blamed is an upload whose failures are its sender's.
type blamed struct{ io.Reader }

func (b blamed) Read(buffer []byte) (int, error) {
	n, err := b.Reader.Read(buffer)
	if err != nil && err != io.EOF { //nolint:errorlint // a reader returns it bare
		err = badUpload(err)
	}
	return n, err
}

func badUpload(err error) error {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fault.Invalidf("the upload is malformed, was cut off, or stalled for %s: %.200v", access.MaxStall, err)
}
