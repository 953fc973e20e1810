package snapshot

import (
	"os"

	"golang.org/x/sys/unix"
)

// scanBatch is how many chunks are looked up, and read ahead, at a time.
const scanBatch = 256

// candidate is a chunk that is not wholly a hole.
type candidate struct {
	index     uint32
	unchanged bool // known to equal the chunk at the same place in the base file
}

// scanner finds the chunks of a file that may hold data, without reading any.
type scanner struct {
	file     *os.File
	size     int64
	baseSize int64
	own      layout
	base     layout // nil if nothing can be known to be unchanged
	offset   int64
	batch    []candidate
}

// newScanner scans file against base, which may be nil.
func newScanner(file *os.File, size int64, base *os.File, baseSize int64) *scanner {
	s := &scanner{file: file, size: size, baseSize: baseSize, own: &holeLayout{file: file}}
	if base != nil && comparableExtents(file, base) {
		s.own, s.base = &extentLayout{file: file}, &extentLayout{file: base}
	}
	noReadAhead(file)
	return s
}

// noReadAhead stops the kernel from reading on into what is unchanged.
func noReadAhead(file *os.File) { _ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM) }

// next returns the next candidates, none at the end, and has the kernel start
// to read those that may have changed.
func (s *scanner) next() ([]candidate, error) {
	s.batch = s.batch[:0]
	for s.offset < s.size && len(s.batch) < scanBatch {
		first, err := s.own.at(s.offset)
		if err != nil {
			return nil, err
		}
		end := min(s.offset+chunkSize, s.size)
		if !first.data && first.end >= end {
			s.offset = max(end, first.end/chunkSize*chunkSize)
			continue
		}
		unchanged, err := s.unchanged(s.offset, end)
		if err != nil {
			return nil, err
		}
		s.batch = append(s.batch, candidate{index: uint32(s.offset / chunkSize), unchanged: unchanged})
		s.offset = end
	}
	s.readAhead()
	return s.batch, nil
}

func (s *scanner) unchanged(start, end int64) (bool, error) {
	if s.base == nil || min(start+chunkSize, s.baseSize) != end {
		return false, nil
	}
	for start < end {
		own, err := s.own.at(start)
		if err != nil {
			return false, err
		}
		base, err := s.base.at(start)
		if err != nil {
			return false, err
		}
		bothHoles := !own.data && !base.data
		sameExtent := own.placed && base.placed && own.shift == base.shift
		if !bothHoles && !sameExtent {
			return false, nil
		}
		start = min(own.end, base.end)
	}
	return true, nil
}

func (s *scanner) readAhead() {
	// The kernel cuts each piece of advice down to the device's largest request.
	const maxRun = 16
	run := int64(0)
	for i, c := range s.batch {
		if c.unchanged {
			continue
		}
		run++
		if run < maxRun && i+1 < len(s.batch) && s.batch[i+1] == (candidate{index: c.index + 1}) {
			continue
		}
		_ = unix.Fadvise(int(s.file.Fd()), (int64(c.index)+1-run)*chunkSize, run*chunkSize, unix.FADV_WILLNEED)
		run = 0
	}
}
