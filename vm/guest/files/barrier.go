package files

import (
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxCatchUp bounds a poll's wait for the events that the kernel has queued.
const maxCatchUp = 5 * time.Second

// barrier tells when a watch has handled all that happened up to now. It is a file with no
// name, which the watch also covers: the kernel queues its event behind all earlier ones.
type barrier struct {
	file    *os.File
	path    string
	reached chan struct{}
	turn    sync.Mutex // the kernel would merge the events of two callers
}

func newBarrier() (*barrier, error) {
	fd, err := unix.MemfdCreate("watch", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	path := "/proc/self/fd/" + strconv.Itoa(fd)
	return &barrier{file: os.NewFile(uintptr(fd), path), path: path, reached: make(chan struct{}, 1)}, nil
}

// reach is the watch's part. It does nothing for a watch with no barrier.
func (b *barrier) reach() {
	if b == nil {
		return
	}
	select {
	case b.reached <- struct{}{}:
	default:
	}
}

// await returns once the watch has caught up, or has ended.
func (b *barrier) await(ended <-chan struct{}) {
	late := time.After(maxCatchUp)
	b.turn.Lock()
	defer b.turn.Unlock()
	select {
	case <-b.reached: // left by an overflow, or by a caller that gave up
	default:
	}
	if b.file.Chmod(0o600) != nil { // the watch has closed it
		return
	}
	select {
	case <-b.reached:
	case <-ended:
	case <-late:
	}
}
