package system

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"

	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

const (
	defaultHostname = "paddock"
	hostsPath       = "/etc/hosts"
	maxHostsBytes   = 4 << 20

	// The sandbox's own line in /etc/hosts has a fixed width, so that a new name
	// is one small write in place, which works on a full disk too.
	ownLinePrefix = "127.0.1.1 "
	ownLineFormat = ownLinePrefix + "%-64s\n"
	ownLineBytes  = len(ownLinePrefix) + 64 + 1
)

func writeNameFiles() error {
	if err := unix.Sethostname([]byte(defaultHostname)); err != nil {
		return err
	}
	hosts := fmt.Sprintf(ownLineFormat, defaultHostname) + "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"
	err := errors.Join(
		os.MkdirAll("/etc", 0o755),
		replace(hostsPath, hosts),
		replace("/etc/resolv.conf", "nameserver "+guestpb.HostAddr+"\n"),
		remove("/etc/hostname"),
		os.Symlink("/proc/sys/kernel/hostname", "/etc/hostname"),
	)
	if errors.Is(err, unix.ENOSPC) { // a full disk must still boot, so that its owner can clean it
		log.Printf("writing to /etc: %v", err)
		return nil
	}
	return err
}

// replace writes a new file, rather than through a link that the image left.
func replace(path, text string) error {
	if err := remove(path); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), 0o644)
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// nameInHosts makes a hosts file resolve name, and keeps its other lines.
func nameInHosts(path, name string) error {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	line := fmt.Appendf(nil, ownLineFormat, name)
	var first [ownLineBytes]byte
	n, err := unix.Pread(fd, first[:], 0)
	switch {
	case err != nil:
		return err
	case bytes.Equal(first[:n], line):
		return nil
	case !isOwnLine(first[:n]):
		if line, err = prependToHosts(fd, line); err != nil {
			return err
		}
	}
	_, err = unix.Pwrite(fd, line, 0)
	return err
}

// isOwnLine reports whether line is the padded one, with no aliases added.
func isOwnLine(line []byte) bool {
	return len(line) == ownLineBytes && bytes.HasPrefix(line, []byte(ownLinePrefix)) &&
		bytes.IndexByte(line, '\n') == ownLineBytes-1 && len(bytes.Fields(line)) == 2
}

// prependToHosts returns line followed by the file, and reserves room for both.
func prependToHosts(fd int, line []byte) ([]byte, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, err
	}
	if stat.Size > maxHostsBytes {
		return nil, unix.EFBIG
	}
	rest := make([]byte, stat.Size)
	n, err := unix.Pread(fd, rest, 0)
	if err != nil {
		return nil, err
	}
	line = append(line, rest[:n]...)
	return line, unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(line)))
}
