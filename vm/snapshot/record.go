package snapshot

import (
	"bufio"
	"io"
)

const (
	recordSize = 28
	// maxRecords is the most stored chunks in a snapshot: just under 1 TiB.
	maxRecords = 1<<24 - 1
	// tableBuffer is how much of a table is read or written at a time.
	tableBuffer = 2048 * recordSize
)

// location is where a sealed chunk lies.
type location struct {
	pack   uint32 // position in the manifest's list of packs
	offset uint32
	length uint32
}

// record places one chunk of a file. A chunk with no record is all zeros.
type record struct {
	hash  chunkHash
	index uint32 // position of the chunk in its file
	location
}

func appendUint24(b []byte, v uint32) []byte { return append(b, byte(v), byte(v>>8), byte(v>>16)) }
func uint24(b []byte) uint32                 { return uint32(b[0]) | uint32(b[1])<<8 | uint32(b[2])<<16 }

func (r record) append(b []byte) []byte {
	b = appendUint24(append(b, r.hash[:]...), r.index)
	return appendUint24(appendUint24(appendUint24(b, r.pack), r.offset), r.length)
}

func decodeRecord(b []byte) record {
	return record{
		hash:     chunkHash(b),
		index:    uint24(b[16:]),
		location: location{pack: uint24(b[19:]), offset: uint24(b[22:]), length: uint24(b[25:])},
	}
}

func writeRecord(w *bufio.Writer, r record) error {
	_, err := w.Write(r.append(w.AvailableBuffer()))
	return err
}

// table is a run of records in a local file. Tables grow with the snapshot, so
// they are streamed and never held in memory.
type table struct {
	file  io.ReaderAt
	start int64 // in bytes
	count uint32
}

func (t table) slice(first, count uint32) table {
	return table{file: t.file, start: t.start + int64(first)*recordSize, count: count}
}

func (t table) at(position uint32) (record, error) {
	var b [recordSize]byte
	_, err := t.file.ReadAt(b[:], t.start+int64(position)*recordSize)
	return decodeRecord(b[:]), err
}

// each calls visit with every record in turn, until one fails.
func (t table) each(visit func(position uint32, r record) error) error {
	c := t.cursor()
	for position := range t.count {
		if err := c.fill(); err != nil {
			return err
		}
		r := decodeRecord(c.unread)
		c.unread = c.unread[recordSize:]
		if err := visit(position, r); err != nil {
			return err
		}
	}
	return nil
}

// cursor walks a table forwards.
type cursor struct {
	rest   table
	buf    []byte
	unread []byte
}

func (t table) cursor() *cursor {
	return &cursor{rest: t, buf: make([]byte, min(tableBuffer, int(t.count)*recordSize))}
}

// fill leaves unread empty only at the end of the table.
func (c *cursor) fill() error {
	if len(c.unread) > 0 || c.rest.count == 0 {
		return nil
	}
	count := min(c.rest.count, tableBuffer/recordSize)
	c.unread = c.buf[:count*recordSize]
	_, err := c.rest.file.ReadAt(c.unread, c.rest.start)
	c.rest = c.rest.slice(count, c.rest.count-count)
	return err
}

// seek finds a chunk's record in one file's table. Indexes must rise from call to call.
func (c *cursor) seek(index uint32) (r record, found bool, err error) {
	for {
		if err := c.fill(); err != nil || len(c.unread) == 0 {
			return record{}, false, err
		}
		if r = decodeRecord(c.unread); r.index >= index {
			return r, r.index == index, nil
		}
		c.unread = c.unread[recordSize:]
	}
}
