package rig

import (
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const fsIocFiemap = 0xC020660B

// Extents counts the pieces that a file's data is in.
func Extents(path string) (int, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	// This is struct fiemap. With room for no extent, the kernel only counts them.
	request := struct {
		_, length       uint64
		_, mapped, _, _ uint32
	}{length: math.MaxUint64}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), fsIocFiemap, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return 0, fmt.Errorf("count the extents of %s: %w", path, errno)
	}
	return int(request.mapped), nil
}
