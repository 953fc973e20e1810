package files

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// Files in /proc and /sys misstate their size, as 0 or a page. So one that
	// claims to be this small is read first, up to maxUnsizedBytes.
	smallFileBytes  = 64 << 10
	maxUnsizedBytes = 4 << 20
)

// Open returns a regular file's contents and their size. If the file changes
// meanwhile, the reader may have more or fewer bytes than that.
func (s *Service) Open(path string, actor Actor) (contents io.ReadSeekCloser, size int64, err error) {
	t, err := s.target(path, actor)
	if err != nil {
		return nil, 0, err
	}
	err = t.act("read", func() error {
		contents, size, err = open(t.path)
		return err
	})
	return contents, size, err
}

func open(path string) (io.ReadSeekCloser, int64, error) {
	// Merely opening a FIFO or a device has effects, so look first.
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, 0, err
	}
	if err := requireRegular(stat.Mode); err != nil {
		return nil, 0, err
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	if err := errors.Join(unix.Fstat(fd, &stat), requireRegular(stat.Mode)); err != nil {
		unix.Close(fd)
		return nil, 0, err
	}
	if stat.Size > smallFileBytes {
		return os.NewFile(uintptr(fd), path), stat.Size, nil
	}
	defer unix.Close(fd)
	data, err := readAvailable(fd)
	return inMemory{bytes.NewReader(data)}, int64(len(data)), err
}

type inMemory struct{ *bytes.Reader }

func (inMemory) Close() error { return nil }

// readAvailable reads to the end, or to where a file such as /proc/kmsg would block.
func readAvailable(fd int) ([]byte, error) {
	var data []byte
	for len(data) <= maxUnsizedBytes {
		data = slices.Grow(data, 4096)
		n, err := unix.Read(fd, data[len(data):cap(data)])
		switch {
		case errors.Is(err, unix.EINTR):
		case n == 0 || errors.Is(err, unix.EAGAIN):
			return data, nil
		case err != nil:
			return nil, err
		default:
			data = data[:len(data)+n]
		}
	}
	return nil, unix.EFBIG
}
