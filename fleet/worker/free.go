package worker

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// freeSpace is the volume's free space once its page cache has been written.
// btrfs leaves that out of its own figure, and each VM can hold hundreds of MiB there.
func (w *Worker) freeSpace() (int64, error) {
	free, err := w.config.Volume.Free()
	if err != nil || w.disk.counters == "" {
		return free, err
	}
	// Bytes move from the last of these towards Free, so in this order none counts twice.
	for _, counter := range []string{"bytes_reserved", "bytes_may_use"} {
		text, err := os.ReadFile(w.disk.counters + counter)
		if err != nil {
			return 0, err
		}
		promised, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		if err != nil {
			return 0, err
		}
		free -= promised
	}
	return max(free, 0), nil
}

// btrfsCounters returns the folder in which the kernel counts the data of dir's
// file system, or "" if that is not btrfs or there is no such folder.
func btrfsCounters(dir string) string {
	const fsInfo = 0x8400941f // the ioctl BTRFS_IOC_FS_INFO
	folder, err := os.Open(dir)
	if err != nil {
		return ""
	}
	defer folder.Close()
	var info [1024]byte
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, folder.Fd(), fsInfo, uintptr(unsafe.Pointer(&info))); errno != 0 {
		return ""
	}
	uuid := info[16:32]
	counters := fmt.Sprintf("/sys/fs/btrfs/%x-%x-%x-%x-%x/allocation/data/", uuid[:4], uuid[4:6], uuid[6:8], uuid[8:10], uuid[10:])
	if _, err := os.Stat(counters); err != nil {
		return ""
	}
	return counters
}
