package system

import (
	"errors"
	"io/fs"
	"log"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

// PublishSandbox replaces guestpb.SandboxFile. /run is the workload's to fill, so a failure is only logged.
func (Machine) PublishSandbox(contents []byte) {
	const temp = guestpb.SandboxFile + ".new"
	err := create(temp, contents)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) {
		err = errors.Join(os.MkdirAll(filepath.Dir(temp), 0o755), remove(temp), create(temp, contents))
	}
	if err == nil {
		err = unix.Rename(temp, guestpb.SandboxFile)
	}
	if err != nil {
		log.Printf("writing %s: %v", guestpb.SandboxFile, err)
	}
}

// create makes a new file with three system calls.
func create(path string, contents []byte) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	n, err := unix.Write(fd, contents)
	if err == nil && n < len(contents) {
		return unix.ENOSPC
	}
	return err
}
