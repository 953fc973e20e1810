package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

const signature = "sesame"

// faultyBucket is an HTTP bucket and its signer, into which faults are injected.
type faultyBucket struct {
	*httptest.Server
	objects *memoryRemote
	// fault sees each request first, with its number from 1, and says whether it answered.
	fault     func(n int32, w http.ResponseWriter, r *http.Request) bool
	signFault func() error

	requests, signings atomic.Int32
	epoch              atomic.Int32 // URLs of an earlier one have expired
}

func newFaultyBucket(t *testing.T) *faultyBucket {
	b := &faultyBucket{objects: newMemoryRemote(), signFault: func() error { return nil }}
	b.Server = httptest.NewServer(b)
	t.Cleanup(b.Close)
	return b
}

func (b *faultyBucket) remote(patience time.Duration) Remote {
	r := HTTPRemote(b.Client(), b).(*httpRemote)
	r.patience = patience
	return r
}

func (b *faultyBucket) url(name string) string {
	return fmt.Sprintf("%s/%s?signature=%s&epoch=%d", b.URL, name, signature, b.epoch.Load())
}

func (b *faultyBucket) SignNew(ctx context.Context, kind Kind, count int) (signed []Signed, err error) {
	b.signings.Add(1)
	for range count {
		name, _ := b.objects.NewName(ctx, kind)
		signed = append(signed, Signed{Name: name, URL: b.url(name)})
	}
	return signed, b.signFault()
}

func (b *faultyBucket) SignRead(_ context.Context, names []string) (urls []string, err error) {
	b.signings.Add(1)
	for _, name := range names {
		urls = append(urls, b.url(name))
	}
	return urls, b.signFault()
}

func (b *faultyBucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if n := b.requests.Add(1); b.fault != nil && b.fault(n, w, r) {
		return
	}
	name := r.URL.Path[1:]
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	if r.URL.Query().Get("epoch") != strconv.Itoa(int(b.epoch.Load())) {
		w.WriteHeader(http.StatusForbidden)
	} else if r.Method == http.MethodPut {
		_ = b.objects.Put(r.Context(), name, body)
	} else if object, err := b.objects.Get(r.Context(), name, 0, -1); err != nil {
		http.NotFound(w, r)
	} else {
		data, _ := io.ReadAll(object)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}

func answer(status int, code string) func(int32, http.ResponseWriter, *http.Request) bool {
	return func(_ int32, w http.ResponseWriter, r *http.Request) bool {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Location", r.URL.String())
		http.Error(w, fmt.Sprintf("<Error><Code>%s</Code><Resource>%s</Resource></Error>", code, r.URL), status)
		return true
	}
}

func hang(_ int32, _ http.ResponseWriter, r *http.Request) bool {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
	return true
}

// cutWriter breaks the connection partway through a reply.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	if w.left -= len(p); w.left < 0 {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	return w.ResponseWriter.Write(p)
}

func TestTransfersRideOutFaults(t *testing.T) {
	entry := create(t, openCache(t, t.TempDir()), "one", nil, write("disk", 0, noise(1, 17*mib)))
	files := readFiles(t, entry.Dir())
	for name, inject := range map[string]func(*testing.T, *faultyBucket){
		"none, signing in batches": func(t *testing.T, b *faultyBucket) {
			t.Cleanup(func() { requireWithin(t, "calls to the signer", int64(b.signings.Load()), 4, 4) })
		},
		"errors": func(_ *testing.T, b *faultyBucket) {
			b.fault = func(n int32, w http.ResponseWriter, r *http.Request) bool {
				return n%3 == 1 && answer(http.StatusServiceUnavailable, "SlowDown")(n, w, r)
			}
		},
		"expiry": func(_ *testing.T, b *faultyBucket) {
			var reads atomic.Int32
			b.fault = func(n int32, _ http.ResponseWriter, r *http.Request) bool {
				if n == 2 || (r.Method == http.MethodGet && reads.Add(1) == 3) {
					b.epoch.Add(1)
				}
				return false
			}
		},
		"broken reads": func(_ *testing.T, b *faultyBucket) {
			b.fault = func(_ int32, w http.ResponseWriter, r *http.Request) bool {
				if _, cut := w.(*cutWriter); cut {
					return false
				}
				b.ServeHTTP(&cutWriter{ResponseWriter: w, left: 3 * mib / 2}, r)
				return true
			}
		},
		"signer": func(_ *testing.T, b *faultyBucket) {
			b.signFault = func() error {
				if b.signings.Load()%2 == 1 {
					return errors.New("restarting")
				}
				return nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newFaultyBucket(t)
			inject(t, b)
			ref, _ := store(t, entry, tenantKeys, nil, b.remote(defaultPatience))
			requireFiles(t, fetch(t, openCache(t, t.TempDir()), ref, b.remote(defaultPatience)), files)
		})
	}
}

func TestFailuresAreClearAndQuoteNoURL(t *testing.T) {
	for name, test := range map[string]struct {
		inject func(*faultyBucket)
		want   error
		says   string
	}{
		"down":        {func(b *faultyBucket) { b.Close() }, ErrUnavailable, "connection refused"},
		"silent":      {func(b *faultyBucket) { b.fault = hang }, ErrUnavailable, "does not answer"},
		"failing":     {func(b *faultyBucket) { b.fault = answer(500, "InternalError") }, ErrUnavailable, "no progress"},
		"full":        {func(b *faultyBucket) { b.fault = answer(507, "") }, ErrBucketFull, "507"},
		"over quota":  {func(b *faultyBucket) { b.fault = answer(403, "QuotaExceeded") }, ErrBucketFull, "QuotaExceeded"},
		"denied":      {func(b *faultyBucket) { b.fault = answer(403, "AccessDenied") }, ErrUnavailable, "AccessDenied"},
		"no bucket":   {func(b *faultyBucket) { b.fault = answer(404, "NoSuchBucket") }, ErrUnavailable, "NoSuchBucket"},
		"redirecting": {func(b *faultyBucket) { b.fault = answer(307, "") }, ErrUnavailable, "307"},
		"no signer":   {func(b *faultyBucket) { b.signFault = func() error { return io.ErrClosedPipe } }, ErrUnavailable, "signed URLs"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, c, patience := newFaultyBucket(t), openCache(t, t.TempDir()), defaultPatience
			if name == "down" || name == "silent" || name == "failing" || name == "no signer" {
				patience = time.Second
			}
			test.inject(b)
			_, upErr := c.Upload(t.Context(), create(t, c, "one", nil, oneMiB), tenantKeys, nil, b.remote(patience))
			_, downErr := c.Fetch(t.Context(), Ref{ID: "two", Manifest: "m", Keys: tenantKeys}, b.remote(patience))
			for _, err := range []error{upErr, downErr} {
				if !errors.Is(err, test.want) || !strings.Contains(err.Error(), test.says) || strings.Contains(err.Error(), signature) {
					t.Errorf("got %v, want %v saying %q", err, test.want, test.says)
				}
			}
		})
	}
}

func TestSlowBucketOutlastsThePatience(t *testing.T) {
	t.Parallel()
	const patience, step, steps = 3 * time.Second, 32 << 10, 64
	b, data := newFaultyBucket(t), noise(1, step*steps)
	b.fault = func(_ int32, w http.ResponseWriter, r *http.Request) bool {
		for i := range steps {
			time.Sleep(patience * 3 / 2 / steps)
			if r.Method == http.MethodPut {
				_, _ = io.CopyN(io.Discard, r.Body, step)
			} else {
				_, _ = w.Write(data[i*step:][:step])
			}
		}
		return true
	}
	remote := b.remote(patience)
	var both errgroup.Group
	both.Go(func() error {
		_, err := putNew(t.Context(), remote, KindPack, func(string) ([]byte, error) { return data, nil })
		return err
	})
	body, err := remote.Get(t.Context(), "any", 0, -1)
	check(t, err)
	defer body.Close()
	got, err := io.ReadAll(body)
	check(t, errors.Join(err, both.Wait()))
	if !bytes.Equal(got, data) {
		t.Error("read other bytes")
	}
}

func TestQueuedUploadsFailWithTheFirstOnADeadBucket(t *testing.T) {
	t.Parallel()
	b, c := newFaultyBucket(t), openCache(t, t.TempDir())
	b.fault = hang
	entry := create(t, c, "one", nil, write("state", 0, []byte("s")))
	var all errgroup.Group
	for range 20 {
		all.Go(func() error {
			if _, err := c.Upload(t.Context(), entry, tenantKeys, nil, b.remote(2*time.Second)); !errors.Is(err, ErrUnavailable) {
				return errors.Join(err, errors.New("want ErrUnavailable"))
			}
			return nil
		})
	}
	check(t, all.Wait())
	requireWithin(t, "uploads that waited on the bucket", int64(b.signings.Load()), DefaultTransfers, 19)
}
