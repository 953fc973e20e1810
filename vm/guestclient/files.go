package guestclient

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"paddock/vm/guestpb"
)

// File names a path, and who acts on it.
type File struct {
	Path, User string
	// Privileged lifts the user's file permissions. What is made is still that user's.
	Privileged bool
}

func (f File) query() url.Values {
	query := url.Values{guestpb.PathParam: {f.Path}, guestpb.UserParam: {f.User}}
	if f.Privileged {
		query.Set(guestpb.PrivilegedParam, "true")
	}
	return query
}

// ReadFile streams a regular file, as the given user, and returns its size. The
// reader yields exactly that many bytes or fails. The caller closes it.
func (c *Client) ReadFile(ctx context.Context, path, user string) (io.ReadCloser, int64, error) {
	tail, err := c.ReadFrom(ctx, File{Path: path, User: user}, 0)
	return tail.ReadCloser, tail.Size, err
}

// Tail is a file from Offset to its end. It yields exactly Size bytes, or fails. Close it.
type Tail struct {
	io.ReadCloser
	Offset, Size int64
}

// ReadFrom streams a regular file from an offset, which if negative counts from
// the end. An agent of version 1 always starts at 0.
func (c *Client) ReadFrom(ctx context.Context, file File, offset int64) (Tail, error) {
	query := file.query()
	query.Set(guestpb.OffsetParam, strconv.FormatInt(offset, 10))
	resp, err := c.transfer(ctx, http.MethodGet, guestpb.FilesPath, query, nil)
	if err != nil {
		return Tail{}, err
	}
	start, err := strconv.ParseUint(cmp.Or(resp.Header.Get(guestpb.OffsetHeader), "0"), 10, 62)
	if err != nil || resp.ContentLength < 0 || resp.ContentLength >= 1<<62 {
		resp.Body.Close()
		return Tail{}, connect.NewError(connect.CodeInternal, errors.New("the sandbox sent a file without its size"))
	}
	return Tail{download{ctx, resp}, int64(start), resp.ContentLength}, nil
}

// WriteFile makes or replaces a file, whole or not at all, and makes its parent
// folders. An existing file keeps its mode; a new one gets mode, or 0644 if
// that is 0. If reading body fails, the error is Aborted and wraps that failure.
func (c *Client) WriteFile(ctx context.Context, path, user string, mode uint32, body io.Reader) (*guestpb.Entry, error) {
	return c.WriteWith(ctx, File{Path: path, User: user}, mode, nil, body)
}

// WriteWith is WriteFile with extended attributes, whose names start with "user.".
func (c *Client) WriteWith(ctx context.Context, file File, mode uint32, attributes map[string]string, body io.Reader) (*guestpb.Entry, error) {
	query := file.query()
	query.Set(guestpb.ModeParam, strconv.FormatUint(uint64(mode), 8))
	for name, value := range attributes {
		query.Add(guestpb.AttributeParam, name+"="+value)
	}
	return c.put(ctx, guestpb.FilesPath, query, body)
}

// ReadArchive streams a tar archive. A folder comes as "./" and then what it holds, by
// relative names; a file comes under its own name. Symbolic links stay links, unless the
// path itself is one. Sockets, FIFOs and devices are left out. The guest chooses every
// name and link in the archive, so whoever unpacks it must distrust them.
func (c *Client) ReadArchive(ctx context.Context, file File) (io.ReadCloser, error) {
	resp, err := c.transfer(ctx, http.MethodGet, guestpb.ArchivePath, file.query(), nil) //nolint:bodyclose // the caller does
	if err != nil {
		return nil, err
	}
	return download{ctx, resp}, nil
}

// WriteArchive unpacks a tar archive into a folder, which it makes if need be. Files are
// replaced, and folders that exist keep their mode and owner. What is made belongs to owner:
// a user, guestpb.ArchiveOwners, or if empty the one who acts. A failure leaves what came before it.
func (c *Client) WriteArchive(ctx context.Context, folder File, owner string, archive io.Reader) (*guestpb.Entry, error) {
	query := folder.query()
	query.Set(guestpb.OwnerParam, owner)
	return c.put(ctx, guestpb.ArchivePath, query, archive)
}

func (c *Client) put(ctx context.Context, route string, query url.Values, body io.Reader) (*guestpb.Entry, error) {
	source := &upload{body: body}
	resp, err := c.transfer(ctx, http.MethodPut, route, query, source)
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
func (c *Client) transfer(ctx context.Context, method, route string, query url.Values, body io.Reader) (*http.Response, error) {
	if len(query.Get(guestpb.PathParam)) > guestpb.MaxPathBytes {
		return nil, guestpb.Invalidf("the path is longer than %d bytes", guestpb.MaxPathBytes)
	}
	if len(query.Get(guestpb.UserParam)) > guestpb.MaxIDBytes {
		return nil, guestpb.Invalidf("the user is longer than %d bytes", guestpb.MaxIDBytes)
	}
	req, err := http.NewRequestWithContext(ctx, method, baseURL+route+"?"+query.Encode(), body)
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
	if resp.StatusCode == http.StatusNotFound && route == guestpb.ArchivePath {
		return nil, connect.NewError(connect.CodeUnimplemented, errors.New("the sandbox's agent is too old to move folders"))
	}
	return nil, refusal(resp.Body, resp.StatusCode)
}

// refusal reads a FileError.
func refusal(body io.Reader, status int) error {
	failure := &guestpb.FileError{}
	if decode(body, failure) != nil || failure.GetCode() == 0 {
		return connect.NewError(connect.CodeUnknown, fmt.Errorf("the sandbox answered with status %d", status))
	}
	return guestError(connect.Code(failure.GetCode()), failure.GetCause(), failure.GetMessage())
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
	ctx  context.Context
	resp *http.Response
}

func (d download) Close() error { return d.resp.Body.Close() }

func (d download) Read(p []byte) (int, error) {
	n, err := d.resp.Body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, transferError(d.ctx, err)
	}
	if failure := d.resp.Trailer.Get(guestpb.ErrorTrailer); err != nil && failure != "" {
		err = refusal(base64.NewDecoder(base64.StdEncoding, strings.NewReader(failure)), d.resp.StatusCode)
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
