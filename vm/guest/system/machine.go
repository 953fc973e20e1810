package system

import (
	"fmt"
	"log"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

// Machine changes the running kernel on the host's behalf.
type Machine struct{}

// SetClock sets the wall clock.
func (Machine) SetClock(unixNanos int64) error {
	now := unix.NsecToTimespec(unixNanos)
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return fmt.Errorf("setting the clock: %w", err)
	}
	return nil
}

// randomDevice stays open, so that a workload's changes to /dev cannot prevent a reseed.
var randomDevice = sync.OnceValues(func() (int, error) {
	return unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
})

// AddEntropy credits up to guestpb.MaxEntropyBytes to the kernel's pool and
// reseeds its generator at once, so that clones of one snapshot diverge.
func (Machine) AddEntropy(entropy []byte) error {
	fd, err := randomDevice()
	if err != nil {
		return fmt.Errorf("opening the random device: %w", err)
	}
	var pool struct { // struct rand_pool_info
		bits, size int32
		data       [guestpb.MaxEntropyBytes]byte
	}
	pool.size = int32(copy(pool.data[:], entropy))
	pool.bits = 8 * pool.size
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool))); errno != 0 {
		return fmt.Errorf("adding entropy: %w", errno)
	}
	if err := unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0); err != nil {
		return fmt.Errorf("reseeding: %w", err)
	}
	return nil
}

// SetHostname sets the host name.
func (Machine) SetHostname(name string) error {
	if err := unix.Sethostname([]byte(name)); err != nil {
		return fmt.Errorf("setting the host name: %w", err)
	}
	return nil
}

// PublishHostname makes the host name resolve, which sudo depends on. The hosts
// file is the workload's to break, so a failure is only logged.
func (Machine) PublishHostname(name string) {
	if err := nameInHosts(hostsPath, name); err != nil {
		log.Printf("updating %s: %v", hostsPath, err)
	}
}

// Sync flushes every file system.
func (Machine) Sync() { unix.Sync() }
