package oci

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const maxZstdWindow = 128 << 20

// A meter reads untrusted bytes up to a limit. Its every failure is an *Error.
type meter struct {
	ctx   context.Context
	r     io.Reader
	limit func() int64
	count atomic.Int64
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.r.Read(p)
	if limit := m.limit(); m.count.Add(int64(n)) > limit {
		return 0, refuse("it unpacks to more than the limit of %d MiB", limit>>20)
	}
	return n, unreadable(err)
}

func unreadable(err error) error {
	if _, known := errors.AsType[*Error](err); known || err == nil || err == io.EOF { //nolint:errorlint // readers compare it so
		return err
	}
	return refuse("it is damaged or cut short: %w", err)
}

// decompress goes by the first bytes, because media types are often wrong.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	magic, err := buffered.Peek(4)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, unreadable(err)
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		plain, err := gzip.NewReader(buffered)
		return plain, unreadable(err)
	case bytes.Equal(magic, []byte("\x28\xb5\x2f\xfd")):
		plain, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// orCancelled keeps the caller's cancellation from looking like a bad image.
func orCancelled(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
