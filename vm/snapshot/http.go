package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"
)

// maxReplyBytes is how much is read of a reply that is not an object.
const maxReplyBytes = 4 << 10

// HTTPRemote returns the Remote for one transfer over signed URLs, which never
// appear in its errors. A request fails once it has got nowhere for 15 s, however
// long it takes while bytes move, and at once if the bucket is full. An expired
// URL is replaced, and a broken read resumes where it stopped. client should have
// no Timeout, and keep as many idle connections a host as there are transfers.
func HTTPRemote(client *http.Client, signer Signer) Remote {
	direct := *client
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &httpRemote{client: &direct, urls: newURLBook(signer), patience: defaultPatience}
}

type httpRemote struct {
	client   *http.Client
	urls     *urlBook
	patience time.Duration
}

func (r *httpRemote) planReads(names []string) { r.urls.plan(names) }

func (r *httpRemote) NewName(ctx context.Context, kind Kind) (name string, err error) {
	b := &budget{patience: r.patience}
	err = b.retry(ctx, func() (err error) {
		name, err = b.sign(ctx, func(ctx context.Context) (string, error) { return r.urls.newName(ctx, kind) })
		return err
	})
	return name, err
}

func (r *httpRemote) Put(ctx context.Context, name string, data []byte) error {
	url, ok := r.urls.takeWriteURL(name)
	if !ok {
		return fmt.Errorf("%s is not a fresh name from NewName", name)
	}
	b := &budget{patience: r.patience}
	err := b.retry(ctx, func() error { return r.putOnce(ctx, url, data, b.stallLimit()) })
	if errors.Is(err, errRefused) {
		r.urls.dropUnusedNames()
	}
	return err
}

func (r *httpRemote) putOnce(ctx context.Context, url string, data []byte, stallLimit time.Duration) error {
	watch := startWatchdog(ctx, stallLimit)
	defer watch.stop()
	req, err := newRequest(watch.ctx, http.MethodPut, url)
	if err != nil {
		return err
	}
	if len(data) > 0 {
		body := &loanedBody{unread: data, watch: watch}
		defer body.Close()
		req.Body, req.ContentLength = body, int64(len(data))
	}
	resp, err := r.client.Do(req)
	if err != nil {
		return watch.failure(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return replyError(req.Method, resp, watch)
	}
	_, _ = io.CopyN(io.Discard, resp.Body, maxReplyBytes) // frees the connection for reuse
	return nil
}

// loanedBody lends a buffer to the HTTP transport, which may go on reading a
// request's body after the request has ended.
type loanedBody struct {
	watch *watchdog

	mu     sync.Mutex
	unread []byte
}

func (b *loanedBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	b.watch.progress()
	return n, nil
}

func (b *loanedBody) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unread = nil
	return nil
}

func newRequest(ctx context.Context, method, url string) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, http.NoBody)
	if err != nil || !strings.HasPrefix(req.URL.Scheme, "http") {
		return nil, errors.New("the signer gave a malformed URL")
	}
	req.Header.Set("Accept-Encoding", "identity")
	return req, nil
}

// s3ErrorCode picks the one part of an S3 error that cannot echo the request.
var s3ErrorCode = regexp.MustCompile(`<Code>([A-Za-z]{1,48})</Code>`)

func replyError(method string, resp *http.Response, watch *watchdog) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	status, code := resp.StatusCode, ""
	if match := s3ErrorCode.FindSubmatch(body); match != nil {
		code = string(match[1])
	}
	reply := strings.TrimSpace(fmt.Sprintf("the bucket answered %d %s", status, code))
	switch {
	case status == http.StatusInsufficientStorage, strings.HasSuffix(code, "QuotaExceeded"):
		return fmt.Errorf("%w: %s", ErrBucketFull, reply)
	case status == http.StatusNotFound && method == http.MethodGet && code != "NoSuchBucket":
		return ErrMissing
	case status == http.StatusRequestedRangeNotSatisfiable:
		return corruptf("it is cut short")
	case status == http.StatusUnauthorized, status == http.StatusForbidden, code == "ExpiredToken":
		return fmt.Errorf("%w: %s", errRefused, strings.TrimPrefix(reply, "the bucket answered "))
	case status >= 500, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout, code == "RequestTimeout":
		return watch.failure(errors.New(reply))
	}
	return fmt.Errorf("%w: %s", ErrUnavailable, reply)
}
