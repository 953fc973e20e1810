// Package volume provides a folder whose files can be cloned by reflink, and
// clones them.
package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// DefaultImageGiB is the size of an image when Options gives none.
const DefaultImageGiB = 256

// Options says what Open may do when the folder cannot reflink.
type Options struct {
	// AllowImage lets Open mount a sparse btrfs image on the folder. The image is
	// the file of the folder's name with ".img" added.
	AllowImage bool
	// ImageGiB is the size of a new image. It takes only the space that is used.
	ImageGiB int
}

// A Volume is a folder that can reflink.
type Volume struct {
	path  string
	image string // empty if the folder's own file system serves
}

// Open makes dir if need be, and returns it as a volume. An image that an
// earlier process left mounted is taken over as it is.
func Open(ctx context.Context, dir string, o Options) (*Volume, error) {
	if o.ImageGiB < 0 {
		return nil, fmt.Errorf("a volume's image cannot have %d GiB", o.ImageGiB)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	image := dir + ".img"
	if mounted(dir, image) {
		return &Volume{path: dir, image: image}, nil
	}
	switch err := Probe(dir); {
	case err == nil:
		return &Volume{path: dir}, nil
	case !errors.Is(err, ErrNoReflink):
		return nil, err
	case !o.AllowImage:
		return nil, fmt.Errorf("%s: %w: put it on btrfs, or on XFS made with reflink=1", dir, ErrNoReflink)
	}
	if err := mountImage(ctx, dir, image, o.ImageGiB); err != nil {
		return nil, fmt.Errorf("mount a btrfs image on %s: %w", dir, err)
	}
	return &Volume{path: dir, image: image}, nil
}

// Path is the folder's absolute path.
func (v *Volume) Path() string { return v.path }

// Close unmounts the image, if there is one, which frees its loop device. The
// image keeps its files. While a machine runs on it, Close fails with EBUSY.
func (v *Volume) Close() error {
	if v.image == "" || !mounted(v.path, v.image) {
		return nil
	}
	return unmount(v.path)
}

// Free is how many more bytes the volume can take.
func (v *Volume) Free() (int64, error) {
	free, _, err := v.space()
	return free, err
}

// Total is how many bytes the volume holds and can take.
func (v *Volume) Total() (int64, error) {
	_, total, err := v.space()
	return total, err
}

func (v *Volume) space() (free, total int64, err error) {
	free, total, err = statfs(v.path)
	if err != nil || v.image == "" {
		return free, total, err
	}
	// A sparse image can grow only as far as the file system under it allows.
	hostFree, _, err := statfs(v.image)
	beyond := max(0, free-hostFree)
	return free - beyond, total - beyond, err
}

func statfs(path string) (free, total int64, err error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return 0, 0, fmt.Errorf("measure %s: %w", path, err)
	}
	return int64(fs.Bavail) * fs.Bsize, int64(fs.Blocks) * fs.Bsize, nil
}
