package client

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"time"

	"paddock/api/wire"
)

// ErrCancelled is the error for a build that was cancelled.
var ErrCancelled = errors.New("the build was cancelled")

// UploadForBuild stores a context or an image's archive, unless the server has it already, and returns its hash.
func (c *Client) UploadForBuild(ctx context.Context, tar io.ReaderAt, size int64) (string, error) {
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(tar, 0, size)); err != nil {
		return "", err
	}
	hash := fmt.Sprintf("sha256-%x", sum.Sum(nil))
	_, err := call[wire.Upload](ctx, c, get("uploads", hash))
	if HasCode(err, "upload_not_found") {
		r := newRequest(http.MethodPut, nil, "uploads", hash)
		r.upload = io.NewSectionReader(tar, 0, size)
		_, err = call[wire.Upload](ctx, c, r)
	}
	return hash, err
}

// StartBuild returns a build once it is queued. It is an earlier one, if that is identical and has not ended.
func (c *Client) StartBuild(ctx context.Context, build wire.CreateBuild) (wire.Build, error) {
	return call[wire.Build](ctx, c, post(build, "builds"))
}

// BuildTemplate is [Client.StartBuild] and then [Client.FollowBuild].
func (c *Client) BuildTemplate(ctx context.Context, build wire.CreateBuild, each func(wire.BuildLine) error) (wire.Build, error) {
	started, err := c.StartBuild(ctx, build)
	if err != nil {
		return started, err
	}
	return c.FollowBuild(ctx, started.ID, each)
}

// FollowBuild passes a build's whole log to each, which may be nil, and returns the build once
// it has ended. If it failed the error is its *wire.Problem, and if it was cancelled [ErrCancelled].
// A broken stream is resumed. The build goes on if ctx ends.
func (c *Client) FollowBuild(ctx context.Context, build string, each func(wire.BuildLine) error) (wire.Build, error) {
	f := buildFollower{client: c, request: get("builds", build, "events"), retry: c.newRetrier(), each: each, build: wire.Build{ID: build}}
	for {
		stream, err := c.openEvents(ctx, f.request)
		if err != nil {
			return f.build, err
		}
		if broken, err := f.read(stream); !broken {
			return f.build, err
		} else if err := f.retry.pause(ctx, err, 0); err != nil {
			return f.build, err
		}
	}
}

type buildFollower struct {
	client  *Client
	request request
	retry   retrier
	each    func(wire.BuildLine) error
	build   wire.Build
}

// read reports whether its error is the stream's, rather than the build's or the caller's.
func (f *buildFollower) read(stream *reply) (broken bool, _ error) {
	opened := time.Now()
	for event, err := range f.client.readEvents(stream) {
		if err != nil {
			return true, err
		}
		if event.name != "" || time.Since(opened) > steadyAfter {
			f.retry = f.client.newRetrier()
		}
		switch event.name {
		case wire.EventLine:
			var line wire.BuildLine
			if err = event.decode(&line); err == nil && f.each != nil {
				err = f.each(line)
			}
			f.request.header.Set("Last-Event-ID", event.id)
		case wire.EventEnded:
			if err := event.decode(&f.build); err != nil {
				return false, err
			}
			return false, outcomeOf(f.build)
		}
		if err != nil {
			return false, err
		}
	}
	return true, io.ErrUnexpectedEOF
}

func outcomeOf(build wire.Build) error {
	switch {
	case build.Error != nil:
		return build.Error
	case build.State != wire.BuildSucceeded:
		return ErrCancelled
	}
	return nil
}

// Build describes a build.
func (c *Client) Build(ctx context.Context, build string) (wire.Build, error) {
	return call[wire.Build](ctx, c, get("builds", build))
}

// Builds lists a template's builds, or all for "", newest first.
func (c *Client) Builds(ctx context.Context, template string) iter.Seq2[wire.Build, error] {
	return list[wire.Build](ctx, c, get("builds").with("template", template), "cursor")
}

// BuildLog lists the lines of a build's log so far.
func (c *Client) BuildLog(ctx context.Context, build string) iter.Seq2[wire.BuildLine, error] {
	return list[wire.BuildLine](ctx, c, get("builds", build, "log").with("limit", "1000"), "cursor")
}

// CancelBuild ends a build. One that has ended is left as it is.
func (c *Client) CancelBuild(ctx context.Context, build string) (wire.Build, error) {
	return call[wire.Build](ctx, c, post(nil, "builds", build, "cancel"))
}

// DeleteBuild deletes a build that has ended and has no tag.
func (c *Client) DeleteBuild(ctx context.Context, build string) error {
	return c.send(ctx, remove("builds", build))
}
