package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// copyBlock is the unit in which Copy reads, and finds zeros.
const copyBlock = 64 << 10

// ErrNoReflink means that two paths cannot share data: they are on different
// file systems, or on one without reflinks.
var ErrNoReflink = errors.New("reflinks are not possible there")

// Clone makes dst, which must not exist, a reflink of src with mode 0600. It
// copies no data, and leaves no dst after a failure.
func Clone(dst, src string) error {
	return create(dst, src, reflink)
}

// Copy is Clone where that is possible. Elsewhere it copies, and leaves holes
// for src's holes and zeros.
func Copy(ctx context.Context, dst, src string) error {
	return create(dst, src, func(out, in *os.File) error {
		if err := reflink(out, in); !errors.Is(err, ErrNoReflink) {
			return err
		}
		return copySparse(ctx, out, in)
	})
}

// CanReflink reports whether files in dir can be cloned.
func CanReflink(dir string) bool {
	return Probe(dir) == nil
}

// Probe tries a reflink in dir. The error is ErrNoReflink if the file system has
// none, and another if it could not be tried.
func Probe(dir string) error {
	var files [2]*os.File
	for i := range files {
		f, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
		if errors.Is(err, unix.EOPNOTSUPP) {
			return ErrNoReflink // btrfs and XFS both have unnamed files
		} else if err != nil {
			return err
		}
		defer f.Close()
		files[i] = f
	}
	return reflink(files[0], files[1])
}

// Flush writes a file's dirty pages out, without making them durable. A reflink
// must do that first, so a Flush ahead of time makes it quick.
func Flush(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT); err != nil {
		return fmt.Errorf("flush %s: %w", path, err)
	}
	return nil
}

func create(dst, src string, fill func(out, in *os.File) error) error {
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(fill(out, in), out.Close()); err != nil {
		os.Remove(dst)
		return fmt.Errorf("make %s from %s: %w", dst, src, err)
	}
	return nil
}

func reflink(out, in *os.File) error {
	for {
		switch err := unix.IoctlFileClone(int(out.Fd()), int(in.Fd())); {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EXDEV), errors.Is(err, unix.EOPNOTSUPP), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOTTY):
			return fmt.Errorf("%w (%w)", ErrNoReflink, err)
		default:
			return err
		}
	}
}

func copySparse(ctx context.Context, out, in *os.File) error {
	info, err := in.Stat()
	if err != nil {
		return err
	}
	var block, zeros [copyBlock]byte
	for offset := int64(0); ; offset += copyBlock {
		if err := ctx.Err(); err != nil {
			return err
		}
		offset, err = in.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return out.Truncate(info.Size())
		} else if err != nil {
			return err
		}
		n, err := in.ReadAt(block[:], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if string(block[:n]) != string(zeros[:n]) {
			if _, err := out.WriteAt(block[:n], offset); err != nil {
				return err
			}
		}
	}
}
