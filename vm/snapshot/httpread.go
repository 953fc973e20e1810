package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// maxResigns is how often in a row a read's URL is replaced after a refusal.
const maxResigns = 2

func (r *httpRemote) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if offset < 0 || length < -1 {
		return nil, fmt.Errorf("cannot read %d bytes from offset %d", length, offset)
	}
	if length == 0 {
		return http.NoBody, nil
	}
	object := &objectReader{ctx: ctx, remote: r, name: name, offset: offset, left: length, budget: budget{patience: r.patience}}
	if err := object.connect(); err != nil {
		return nil, err
	}
	return object, nil
}

// objectReader reads a range of an object, over as many requests as it takes.
type objectReader struct {
	ctx    context.Context
	remote *httpRemote
	name   string
	offset int64
	left   int64 // negative while the length is unknown
	budget budget

	body  io.ReadCloser
	watch *watchdog
	err   error // ends the reading
}

func (o *objectReader) connect() error {
	url := ""
	for resigns := 0; ; resigns++ {
		refused := url
		err := o.budget.retry(o.ctx, func() (err error) {
			url, err = o.budget.sign(o.ctx, func(ctx context.Context) (string, error) {
				return o.remote.urls.readURL(ctx, o.name, refused)
			})
			if err != nil {
				return err
			}
			o.body, o.watch = http.NoBody, startWatchdog(o.ctx, o.budget.stallLimit())
			if err = o.request(url); err != nil {
				o.Close()
			}
			return err
		})
		if !errors.Is(err, errRefused) || resigns == maxResigns {
			return err
		}
	}
}

func (o *objectReader) request(url string) error {
	req, err := newRequest(o.watch.ctx, http.MethodGet, url)
	if err != nil {
		return err
	}
	if o.left > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", o.offset, o.offset+o.left-1))
	} else if o.offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", o.offset))
	}
	resp, err := o.remote.client.Do(req) //nolint:bodyclose // Close closes it
	if err != nil {
		return o.watch.failure(err)
	}
	o.body = resp.Body
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent {
		return replyError(req.Method, resp, o.watch)
	}
	whole := resp.StatusCode == http.StatusOK && o.offset == 0
	if !whole && !strings.HasPrefix(resp.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", o.offset)) {
		return fmt.Errorf("%w: the bucket did not honour a range request", ErrUnavailable)
	}
	if resp.ContentLength >= 0 && (o.left < 0 || resp.ContentLength < o.left) {
		o.left = resp.ContentLength
	}
	return nil
}

func (o *objectReader) Read(p []byte) (n int, err error) {
	if o.left > 0 {
		p = p[:min(int64(len(p)), o.left)]
	}
	for n == 0 && len(p) > 0 && o.err == nil {
		if o.left == 0 {
			return 0, io.EOF
		}
		if n, err = o.body.Read(p); n > 0 {
			o.offset += int64(n)
			o.left -= int64(n)
			o.watch.progress()
			o.budget.reset()
		}
		if errors.Is(err, io.EOF) {
			o.left = 0
		} else if err != nil && o.left != 0 {
			o.err = o.resume(err)
		}
	}
	return n, o.err
}

func (o *objectReader) resume(cause error) error {
	failure := o.watch.failure(cause)
	o.Close()
	if err := o.budget.backOff(o.ctx, failure); err != nil {
		return err
	}
	return o.connect()
}

func (o *objectReader) Close() error {
	defer o.watch.stop()
	return o.body.Close()
}
