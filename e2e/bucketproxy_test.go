package e2e

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"paddock/e2e/stack"
)

// A bucketFault may delay a transfer, and reports whether it has answered it.
type bucketFault func(http.ResponseWriter, *http.Request) bool

// bucketProxy stands on loopback between a cluster and its S3 service.
type bucketProxy struct {
	bucketURL string // through the proxy
	forward   *httputil.ReverseProxy

	mu    sync.Mutex
	fault bucketFault
	seen  bucketTraffic
	open  int
}

// bucketTraffic counts a worker's requests.
type bucketTraffic struct{ reads, writes, mostAtOnce int }

func newBucketProxy(t *testing.T, s3URL string) *bucketProxy {
	t.Helper()
	endpoint := stack.Must(url.Parse(s3URL))(t).Query().Get("endpoint")
	// It keeps the Host header, which is signed.
	p := &bucketProxy{forward: httputil.NewSingleHostReverseProxy(stack.Must(url.Parse(endpoint))(t))}
	p.forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	p.bucketURL = strings.Replace(s3URL, endpoint, server.URL, 1)
	return p
}

func (p *bucketProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !r.URL.Query().Has("X-Amz-Signature") { // the server's own, such as a delete
		p.forward.ServeHTTP(w, r)
		return
	}
	p.mu.Lock()
	fault := p.fault
	if p.open++; r.Method == http.MethodPut {
		p.seen.writes++
	} else {
		p.seen.reads++
	}
	p.seen.mostAtOnce = max(p.seen.mostAtOnce, p.open)
	p.mu.Unlock()
	// A request counts as open until it is forwarded. After that the worker may
	// have its answer, and send the next, before this function has returned.
	answered := func() bool {
		defer func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.open--
		}()
		return fault != nil && fault(w, r)
	}()
	if !answered {
		p.forward.ServeHTTP(w, r)
	}
}

// inject applies a fault, or none, until the test ends, and starts the counts afresh.
func (p *bucketProxy) inject(t *testing.T, fault bucketFault) {
	set := func(fault bucketFault) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.fault, p.seen = fault, bucketTraffic{}
	}
	set(fault)
	t.Cleanup(func() { set(nil) })
}

func (p *bucketProxy) traffic() bucketTraffic {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen
}

func bucketIsDown(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) }

func bucketIsFull(w http.ResponseWriter, r *http.Request) bool {
	if r.Method == http.MethodPut {
		_, _ = io.Copy(io.Discard, r.Body) // the refusal must not be taken for a broken connection
		w.WriteHeader(http.StatusInsufficientStorage)
	}
	return r.Method == http.MethodPut
}

// bucketIsSlow gives each transfer 100 ms of latency and 8 MB/s.
func bucketIsSlow(_ http.ResponseWriter, r *http.Request) bool {
	time.Sleep(100*time.Millisecond + time.Duration(r.ContentLength)*time.Second/8e6)
	return false
}

// hold leaves unanswered the transfers of one kind of object ("packs" or
// "manifests"), and returns a function that waits for the first.
func (p *bucketProxy) hold(t *testing.T, kind string) (await func()) {
	arrived := make(chan struct{}, 1)
	p.inject(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/"+kind+"/") {
			return false
		}
		_, _ = io.Copy(io.Discard, r.Body) // only then does the request's context follow the connection
		select {
		case arrived <- struct{}{}:
		default:
		}
		<-r.Context().Done()
		return true
	})
	return func() {
		t.Helper()
		stack.Eventually(t, "a transfer is held", func() error {
			if len(arrived) == 0 {
				return errors.New("none has come")
			}
			return nil
		})
	}
}
