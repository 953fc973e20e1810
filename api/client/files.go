package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"strings"

	"paddock/api/wire"
)

// Files reaches one sandbox's files with one user's permissions. A relative
// path starts at that user's home.
type Files struct {
	client  *Client
	sandbox string
	user    string
	meter   Meter // may be nil
}

// Files returns the files of a sandbox as user sees them; "" is the default user.
func (c *Client) Files(sandbox, user string) Files {
	return Files{client: c, sandbox: sandbox, user: user}
}

func (f Files) request(method, path string, route ...string) request {
	return newRequest(method, nil, append([]string{"sandboxes", f.sandbox, "files"}, route...)...).
		with("path", path).with("user", f.user)
}

// Open streams a file's contents. A transfer that is cut gives an error, never
// an early io.EOF. The caller closes the result.
func (f Files) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	stream, err := f.client.openReply(ctx, f.request(http.MethodGet, path))
	if err != nil {
		return nil, err
	}
	f.expect(stream.response.ContentLength)
	return struct {
		io.Reader
		io.Closer
	}{f.metered(stream), stream}, nil
}

// Write streams contents into a file, all or nothing, and makes its parent
// folders. The permissions are for a new file, and 0 is the default. After an
// error, a Read of contents that is blocked is left behind.
func (f Files) Write(ctx context.Context, path string, contents io.Reader, permissions fs.FileMode) (wire.File, error) {
	r := f.request(http.MethodPut, path)
	if permissions.Perm() != 0 {
		r = r.with("mode", fmt.Sprintf("%04o", uint32(permissions.Perm())))
	}
	if contents != nil {
		contents = f.metered(contents)
	}
	return f.upload(ctx, r, contents)
}

func (f Files) upload(ctx context.Context, r request, contents io.Reader) (wire.File, error) {
	switch contents.(type) {
	case nil, *bytes.Buffer, *bytes.Reader, *strings.Reader: // these never block, and state their size
		r.upload = contents
		return call[wire.File](ctx, f.client, r)
	}
	// net/http would wait for a blocked Read even after ctx has ended; a pipe can be closed.
	source, sink := io.Pipe()
	defer source.Close()
	defer context.AfterFunc(ctx, func() { source.Close() })()
	readFailure := make(chan error, 1)
	go func() {
		_, err := io.Copy(sink, contents)
		if err != nil && !errors.Is(err, io.ErrClosedPipe) {
			readFailure <- err
		}
		sink.CloseWithError(err)
	}()
	r.upload = source
	file, err := call[wire.File](ctx, f.client, r)
	if err != nil && len(readFailure) > 0 {
		err = <-readFailure
	}
	return file, err
}

// Stat describes a path, without following a final symbolic link.
func (f Files) Stat(ctx context.Context, path string) (wire.File, error) {
	return call[wire.File](ctx, f.client, f.request(http.MethodGet, path, "stat"))
}

// List lists a folder.
func (f Files) List(ctx context.Context, path string) iter.Seq2[wire.File, error] {
	return list[wire.File](ctx, f.client, f.request(http.MethodGet, path, "list"), "cursor")
}

// MakeDir makes a folder and its parents.
func (f Files) MakeDir(ctx context.Context, path string) (wire.File, error) {
	return call[wire.File](ctx, f.client, post(wire.MakeDir{Path: path, User: f.user}, "sandboxes", f.sandbox, "files", "mkdir"))
}

// Move renames a file or folder.
func (f Files) Move(ctx context.Context, from, to string) (wire.File, error) {
	return call[wire.File](ctx, f.client, post(wire.Move{From: from, To: to, User: f.user}, "sandboxes", f.sandbox, "files", "move"))
}

// Remove deletes a file or an empty folder.
func (f Files) Remove(ctx context.Context, path string) error {
	return f.client.send(ctx, f.request(http.MethodDelete, path))
}

// RemoveAll deletes a path and everything under it.
func (f Files) RemoveAll(ctx context.Context, path string) error {
	return f.client.send(ctx, f.request(http.MethodDelete, path).with("recursive", "true"))
}

// WatchEvent is one event of a watch.
type WatchEvent struct {
	Name   string          // wire.EventStarted, wire.EventChange or wire.EventOverflow
	Change wire.FileChange // for wire.EventChange
}

// Watch yields the changes in a folder until the caller stops or an error ends
// it. A broken watch is not resumed, since it would have missed changes.
func (f Files) Watch(ctx context.Context, path string, recursive bool) iter.Seq2[WatchEvent, error] {
	return func(yield func(WatchEvent, error) bool) {
		r := f.request(http.MethodGet, path, "watch")
		if recursive {
			r = r.with("recursive", "true")
		}
		stream, err := f.client.openEvents(ctx, r)
		if err != nil {
			yield(WatchEvent{}, err)
			return
		}
		for raw, err := range f.client.readEvents(stream) {
			event := WatchEvent{Name: raw.name}
			if raw.name == wire.EventChange {
				err = raw.decode(&event.Change)
			}
			if err != nil {
				yield(WatchEvent{}, err)
				return
			}
			if raw.name != "" && !yield(event, nil) {
				return
			}
		}
	}
}
