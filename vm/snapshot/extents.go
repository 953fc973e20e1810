package snapshot

import (
	"errors"
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// span is a stretch of a file that is all hole or all data.
type span struct {
	end  int64
	data bool
	// For data that is shared, in place and plainly stored, placed is set and
	// shift is the physical address less the offset in the file.
	placed bool
	shift  int64
}

// layout describes a file to a caller that asks about rising offsets.
type layout interface {
	// at returns the span that holds offset. Beyond the end is one endless hole.
	at(offset int64) (span, error)
}

// comparableExtents reports whether two files hold the same bytes wherever they
// have the same physical address.
func comparableExtents(a, b *os.File) bool {
	var fs unix.Statfs_t
	var statA, statB unix.Stat_t
	err := errors.Join(unix.Fstatfs(int(a.Fd()), &fs), unix.Fstat(int(a.Fd()), &statA), unix.Fstat(int(b.Fd()), &statB))
	return err == nil && statA.Dev == statB.Dev && (fs.Type == unix.BTRFS_SUPER_MAGIC || fs.Type == unix.XFS_SUPER_MAGIC)
}

// holeLayout knows only where the holes are, on any file system.
type holeLayout struct {
	file *os.File
	last span
}

func (l *holeLayout) at(offset int64) (span, error) {
	if offset < l.last.end {
		return l.last, nil
	}
	data, err := l.file.Seek(offset, unix.SEEK_DATA)
	switch {
	case errors.Is(err, unix.ENXIO):
		l.last, err = span{end: math.MaxInt64}, nil
	case err == nil && data > offset:
		l.last = span{end: data}
	case err == nil:
		l.last.data = true
		l.last.end, err = l.file.Seek(offset, unix.SEEK_HOLE)
	}
	return l.last, err
}

// From linux/fiemap.h.
const (
	ioctlFiemap    = 0xc020660b
	fiemapFlagSync = 0x1

	extentLast      = 0x1
	extentUnwritten = 0x800
	extentShared    = 0x2000
)

type fiemapExtent struct {
	logical, physical, length int64
	_                         [2]uint64
	flags                     uint32
	_                         [3]uint32
}

type fiemapRequest struct {
	start, length           int64
	flags, mapped, capacity uint32
	_                       uint32
	extents                 [1024]fiemapExtent
}

// extentLayout knows the physical addresses too.
type extentLayout struct {
	file    *os.File
	request fiemapRequest
	unread  []fiemapExtent
	done    bool
}

func (l *extentLayout) at(offset int64) (span, error) {
	for {
		for len(l.unread) > 0 && l.unread[0].logical+l.unread[0].length <= offset {
			l.unread = l.unread[1:]
		}
		if len(l.unread) > 0 {
			return l.unread[0].spanAt(offset), nil
		}
		if l.done {
			return span{end: math.MaxInt64}, nil
		}
		if err := l.load(offset); err != nil {
			return span{}, err
		}
	}
}

func (l *extentLayout) load(offset int64) error {
	r := &l.request
	// Without the sync flag, an extent with dirty pages over it would pass for unchanged.
	r.start, r.length, r.flags, r.capacity = offset, math.MaxInt64-offset, fiemapFlagSync, uint32(len(r.extents))
	errno := unix.EINTR
	for errno == unix.EINTR {
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, l.file.Fd(), ioctlFiemap, uintptr(unsafe.Pointer(r)))
	}
	if errno != 0 {
		return fmt.Errorf("map the extents of %s: %w", l.file.Name(), errno)
	}
	l.unread = r.extents[:r.mapped]
	l.done = r.mapped == 0 || r.extents[r.mapped-1].flags&extentLast != 0
	return nil
}

// spanAt describes an offset in the extent or in the hole before it.
func (e *fiemapExtent) spanAt(offset int64) span {
	if offset < e.logical {
		return span{end: e.logical}
	}
	flags := e.flags &^ extentLast
	return span{
		end:    e.logical + e.length,
		data:   flags&^extentShared != extentUnwritten,
		placed: flags == extentShared,
		shift:  e.physical - e.logical,
	}
}
