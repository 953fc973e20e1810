package snapshot

import (
	"bufio"
	"fmt"
	"os"
)

// draft is the table of records that an upload is writing. Its pack numbers are
// the packer's, and the header that it ends up under is not yet known.
type draft struct {
	file  *os.File
	out   *bufio.Writer
	count uint32
	files []fileTable
	fresh *index // of the chunks that this upload has stored
}

func newDraft(file *os.File) *draft {
	return &draft{file: file, out: bufio.NewWriterSize(file, tableBuffer), fresh: newIndex(0)}
}

func (d *draft) startFile(f localFile) {
	d.files = append(d.files, fileTable{localFile: f, first: d.count})
}

func (d *draft) add(r record) error {
	if d.count == maxRecords {
		return fmt.Errorf("a snapshot holds at most %d chunks of data", maxRecords)
	}
	d.count++
	d.files[len(d.files)-1].count++
	return writeRecord(d.out, r)
}

func (d *draft) table() (table, error) { return table{file: d.file, count: d.count}, d.out.Flush() }

// find looks for a chunk among those that this upload has stored.
func (d *draft) find(hash chunkHash) (r record, found bool, err error) {
	position, ok := d.fresh.find(hash)
	if !ok {
		return record{}, false, nil
	}
	records, err := d.table()
	if err != nil {
		return record{}, false, err
	}
	r, err = records.at(position)
	return r, r.hash == hash, err
}
