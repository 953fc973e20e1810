package workload

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

func write(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString(value)
	return err
}

// counters is a control file that is kept open, so a look costs one system call.
type counters int

// absent stands for the file of a controller that is not enabled. It reads as zeros.
const absent counters = -1

func openCounters(dir, name string) (counters, error) {
	path := filepath.Join(dir, name)
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return absent, ifPresent(&fs.PathError{Op: "open", Path: path, Err: err})
	}
	return counters(fd), nil
}

// get returns the number after key, or the first one if key is empty.
func (c counters) get(key string) uint64 {
	var text [512]byte
	n, err := unix.Pread(int(c), text[:], 0)
	if err != nil {
		return 0
	}
	return field(text[:n], key)
}

func (c counters) close() {
	if c != absent {
		unix.Close(int(c))
	}
}

// field returns the number after the word key, or the first one if key is
// empty. It returns 0 if there is none.
func field(text []byte, key string) uint64 {
	previous := []byte{}
	for word := range bytes.FieldsSeq(text) {
		if string(previous) == key {
			value, _ := strconv.ParseUint(string(word), 10, 64)
			return value
		}
		previous = word
	}
	return 0
}
