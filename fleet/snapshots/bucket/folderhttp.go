package bucket

import (
	"crypto/hmac"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// stallTimeout is how long a peer may leave a transfer standing still.
const stallTimeout = time.Minute

// ServeHTTP serves the URLs that SignGet and SignPut made.
func (f *folder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodPut {
		w.Header().Set("Allow", "GET, PUT")
		http.Error(w, "only GET and PUT are served", http.StatusMethodNotAllowed)
		return
	}
	name, err := f.authorize(r)
	switch {
	case err != nil:
		refuse(w, r, err.Error(), http.StatusForbidden)
	case r.Method == http.MethodGet:
		f.serveGet(w, r, name)
	default:
		f.servePut(w, r, name)
	}
}

func (f *folder) authorize(r *http.Request) (name string, err error) {
	name, under := strings.CutPrefix(r.URL.Path, f.base.Path)
	query := r.URL.Query()
	expires, err := strconv.ParseInt(query.Get("expires"), 10, 64)
	if !under || err != nil || checkName(name) != nil ||
		!hmac.Equal([]byte(query.Get("signature")), []byte(f.signature(r.Method, name, query.Get("expires")))) {
		return "", errors.New("the URL is not signed for this request")
	}
	if time.Now().UnixMilli() > expires {
		return "", errors.New("the URL has expired")
	}
	return name, nil
}

func (f *folder) serveGet(w http.ResponseWriter, r *http.Request, name string) {
	file, err := os.Open(f.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		// A folder that is gone is an outage, not the loss of one object.
		if err = f.Check(r.Context()); err == nil {
			http.Error(w, "no such object", http.StatusNotFound)
			return
		}
	}
	if err != nil {
		fail(w, r, name, err)
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	control := http.NewResponseController(w)
	http.ServeContent(w, r, "", time.Time{}, struct {
		io.Reader
		io.Seeker
	}{&pacedReader{Reader: file, extend: control.SetWriteDeadline}, file})
}

func (f *folder) servePut(w http.ResponseWriter, r *http.Request, name string) {
	if r.ContentLength < 0 {
		http.Error(w, "an object needs a Content-Length", http.StatusLengthRequired)
		return
	}
	if r.ContentLength > MaxObjectBytes {
		http.Error(w, fmt.Sprintf("an object has at most %d bytes", MaxObjectBytes), http.StatusRequestEntityTooLarge)
		return
	}
	body := &pacedReader{Reader: r.Body, extend: http.NewResponseController(w).SetReadDeadline}
	switch err := f.store(name, body); {
	case err == nil:
		w.WriteHeader(http.StatusOK)
	case body.failed:
		http.Error(w, "the object did not arrive whole", http.StatusRequestTimeout)
	case errors.Is(err, errOverwrite):
		http.Error(w, err.Error(), http.StatusConflict)
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		refuse(w, r, "the bucket's disk is full", http.StatusInsufficientStorage)
	default:
		fail(w, r, name, err)
	}
}

func fail(w http.ResponseWriter, r *http.Request, name string, err error) {
	slog.ErrorContext(r.Context(), "the bucket's folder failed", "method", r.Method, "object", name, "error", err)
	refuse(w, r, "the bucket's folder failed", http.StatusInternalServerError)
}

// maxDrainBytes covers any pack.
const maxDrainBytes = 16 << 20

// refuse answers once it has read the body: a client that is still sending would
// see a reset connection instead of the reason.
func refuse(w http.ResponseWriter, r *http.Request, reason string, status int) {
	if r.ContentLength > 0 {
		_, _ = io.CopyN(io.Discard, &pacedReader{Reader: r.Body, extend: http.NewResponseController(w).SetReadDeadline}, maxDrainBytes)
	}
	http.Error(w, reason, status)
}

// pacedReader moves a connection's deadline on at each read, so that a transfer
// may be slow but may not stop.
type pacedReader struct {
	io.Reader
	extend func(time.Time) error
	failed bool
}

func (p *pacedReader) Read(b []byte) (int, error) {
	_ = p.extend(time.Now().Add(stallTimeout)) // a wrapped ResponseWriter may have no deadlines
	n, err := p.Reader.Read(b)
	p.failed = err != nil && !errors.Is(err, io.EOF)
	return n, err
}
