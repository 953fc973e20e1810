package spool

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const (
	fileSuffix   = ".spool"
	maxFileBytes = 512 << 10
	// sandboxShare keeps one sandbox from filling the spool for the others.
	sandboxShare = 8
)

// A segment is one file. It takes records until it is sealed, and is removed once shipped.
type segment struct {
	path      string
	size      int64
	bySandbox map[id.Sandbox]int64
}

// A journal is the spool's part on disk.
type journal struct {
	dir      string
	maxBytes int64

	mu        sync.Mutex
	file      *os.File
	current   *segment
	sealed    []*segment
	sequence  uint64
	size      int64
	bySandbox map[id.Sandbox]int64
	// unwritten holds completions, which can wait for the next write.
	unwritten []byte
}

func openJournal(dir string, maxBytes int64) (*journal, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	j := &journal{dir: dir, maxBytes: maxBytes, bySandbox: map[id.Sandbox]int64{}}
	for _, f := range files {
		name, ours := strings.CutSuffix(f.Name(), fileSuffix)
		sequence, err := strconv.ParseUint(name, 16, 64)
		if !ours || err != nil {
			continue
		}
		info, err := f.Info()
		if err != nil {
			return nil, err
		}
		j.sealed = append(j.sealed, &segment{path: filepath.Join(dir, f.Name()), size: info.Size()})
		j.size, j.sequence = j.size+info.Size(), max(j.sequence, sequence)
	}
	return j, nil
}

// begin returns once the kernel has the entry.
func (j *journal) begin(e *Entry) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.size >= j.maxBytes || j.bySandbox[e.Sandbox] >= j.maxBytes/sandboxShare {
		return fault.New(fault.Unavailable, "egress_spool_full", "the use of a secret cannot be recorded, because the egress log's spool is full")
	}
	before := len(j.unwritten)
	j.unwritten = appendRecord(j.unwritten, e)
	size := int64(len(j.unwritten) - before)
	if err := j.write(); err != nil {
		j.unwritten = j.unwritten[:before]
		return fault.New(fault.Unavailable, "egress_spool_failed", "the use of a secret cannot be recorded, because the egress log's spool cannot be written").Because(err)
	}
	j.bySandbox[e.Sandbox] += size
	j.current.bySandbox[e.Sandbox] += size
	return nil
}

// finish needs no limit, since each call follows a begin that succeeded.
func (j *journal) finish(e *Entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.unwritten = appendRecord(j.unwritten, e)
}

func (j *journal) write() error {
	if j.file != nil && j.current.size >= maxFileBytes {
		j.seal()
	}
	data := j.unwritten
	if j.file == nil {
		j.sequence++
		path := filepath.Join(j.dir, fmt.Sprintf("%016x%s", j.sequence, fileSuffix))
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		j.file, j.current = file, &segment{path: path, bySandbox: map[id.Sandbox]int64{}}
	}
	if j.current.size == 0 {
		data = append([]byte(fileHeader), data...)
	}
	// What a failed write leaves is overwritten by the next.
	if _, err := j.file.WriteAt(data, j.current.size); err != nil {
		return err
	}
	j.current.size += int64(len(data))
	j.size += int64(len(data))
	j.unwritten = j.unwritten[:0]
	return nil
}

func (j *journal) seal() {
	_ = j.file.Close() // each write has reported its own error
	j.sealed = append(j.sealed, j.current)
	j.file, j.current = nil, nil
}

// due returns the segments to ship. It seals the open one unless a backlog is
// waiting, so that an outage does not leave a file for each attempt.
func (j *journal) due() (segments []*segment, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.unwritten) > 0 {
		err = j.write()
	}
	if j.file != nil && len(j.sealed) == 0 {
		j.seal()
	}
	return j.sealed, err
}

// forget takes the oldest segment off the books.
func (j *journal) forget() {
	j.mu.Lock()
	defer j.mu.Unlock()
	oldest := j.sealed[0]
	j.sealed, j.size = j.sealed[1:], j.size-oldest.size
	for sandbox, size := range oldest.bySandbox {
		if j.bySandbox[sandbox] -= size; j.bySandbox[sandbox] == 0 {
			delete(j.bySandbox, sandbox)
		}
	}
}

func (j *journal) close() (err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.unwritten) > 0 {
		err = j.write()
	}
	if j.file != nil {
		j.seal()
	}
	return err
}

var errOtherVersion = errors.New("it is not in a format that this version reads")

func (s *segment) read() (entries []Entry, skipped int, err error) {
	data, err := os.ReadFile(s.path)
	if err != nil {
		return nil, 0, err
	}
	header := min(len(data), len(fileHeader))
	if string(data[:header]) != fileHeader[:header] {
		return nil, 0, errOtherVersion
	}
	entries, skipped = readRecords(data[header:])
	return entries, skipped, nil
}
