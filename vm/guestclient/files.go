package guestclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"paddock/vm/guestpb"
)

// ReadFile streams a regular file, as the given user, and returns its size. The
// reader yields exactly that many bytes or fails. The caller closes it.
func (c *Client) ReadFile(ctx context.Context, path, user string) (io.ReadCloser, int64, error) {
	query := url.Values{guestpb.PathParam: {path}, guestpb.UserParam: {user}}
	resp, err := c.transfer(ctx, http.MethodGet, query, nil)
	if err != nil {
		return nil, 0, err
	}
	if resp.ContentLength < 0 {
		resp.Body.Close()
		return nil, 0, connect.NewError(connect.CodeInternal, errors.New("the sandbox sent a file without its size"))
	}
	return download{ctx, resp.Body}, resp.ContentLength, nil
}

// WriteFile makes or replaces a file, whole or not at all, and makes its parent
// folders. An existing file keeps its mode; a new one gets mode, or 0644 if
// that is 0. If reading body fails, the error is Aborted and wraps that failure.
func (c *Client) WriteFile(ctx context.Context, path, user string, mode uint32, body io.Reader) (*guestpb.Entry, error) {
	query := url.Values{
		guestpb.PathParam: {path},
		guestpb.UserParam: {user},
		guestpb.ModeParam: {strconv.FormatUint(uint64(mode), 8)},
	}
	source := &upload{body: body}
	resp, err := c.transfer(ctx, http.MethodPut, query, source)
	if err != nil {
		if failure := source.failure.Load(); failure != nil {
			return nil, connect.NewError(connect.CodeAborted, fmt.Errorf("reading the upload: %w", *failure))
		}
		return nil, err
	}
	defer resp.Body.Close()
	entry := &guestpb.Entry{}
	if err := decode(resp.Body, entry); err != nil {
		return nil, transferError(ctx, err)
	}
	if !source.complete.Load() {
		return nil, connect.NewError(connect.CodeInternal, errors.New("the sandbox accepted a file before its end"))
	}
	return entry, nil
}

// transfer makes a raw file call, and returns its reply if that is a success.
func (c *Client) transfer(ctx context.Context, method string, query url.Values, body io.Reader) (*http.Response, error) {
	if len(query.Get(guestpb.PathParam)) > guestpb.MaxPathBytes {
		return nil, guestpb.Invalidf("the path is longer than %d bytes", guestpb.MaxPathBytes)
	}
	if len(query.Get(guestpb.UserParam)) > guestpb.MaxIDBytes {
		return nil, guestpb.Invalidf("the user is longer than %d bytes", guestpb.MaxIDBytes)
	}
	req, err := http.NewRequestWithContext(ctx, method, baseURL+guestpb.FilesPath+"?"+query.Encode(), body)
	if err != nil {
		return nil, connect.NewError(connect.CodeInternal, err)
	}
	resp, err := c.transport.Do(req)
	if err != nil {
		return nil, transferError(ctx, err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp, nil
	}
	defer resp.Body.Close()
	failure := &guestpb.FileError{}
	if decode(resp.Body, failure) != nil || failure.GetCode() == 0 {
		return nil, connect.NewError(connect.CodeUnknown, fmt.Errorf("the sandbox answered with status %d", resp.StatusCode))
	}
	return nil, guestError(connect.Code(failure.GetCode()), failure.GetCause(), failure.GetMessage())
}

func decode(body io.Reader, message proto.Message) error {
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, message)
}

// download gives a body's failures the type of the client's other errors.
type download struct {
	ctx context.Context
	io.ReadCloser
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = transferError(d.ctx, err)
	}
	return n, err
}

// upload notes how its body ended. The transport reads it on another goroutine.
type upload struct {
	body     io.Reader
	complete atomic.Bool
	failure  atomic.Pointer[error]
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.body.Read(p)
	if err == io.EOF { // only a bare EOF is a clean end
		u.complete.Store(true)
	} else if err != nil {
		u.failure.Store(&err)
	}
	return n, err
}
