package snapshot

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
)

const (
	maxFiles    = 64
	maxFileSize = 1 << 40
	maxPacks    = 1 << 20
	// maxManifestBytes bounds a sealed manifest.
	maxManifestBytes = 512 << 20

	packMagic = "PDKPACK\x01"
)

// header is the part of a manifest before its records.
type header struct {
	name  string // of the manifest itself, so that none can stand in for another
	packs []pack
	files []fileTable
}

type pack struct {
	name string
	key  keyID
	size uint32
	live uint32 // bytes that the records cite, counting repeats, up to size
}

func (p *pack) cite(length uint32) { p.live = min(p.live+length, p.size) }

// fileTable describes a file, and which of the manifest's records are its own.
type fileTable struct {
	localFile
	first, count uint32
}

// manifest is an unsealed manifest, with its records still on disk.
type manifest struct {
	header
	records table
}

func (h *header) encode() []byte {
	le := binary.LittleEndian
	name := func(b []byte, s string) []byte { return append(append(b, byte(len(s))), s...) }
	b := le.AppendUint32(name(nil, h.name), uint32(len(h.packs)))
	for _, p := range h.packs {
		b = append(name(b, p.name), p.key[:]...)
		b = le.AppendUint32(le.AppendUint32(b, p.size), p.live)
	}
	b = le.AppendUint32(b, uint32(len(h.files)))
	for _, f := range h.files {
		b = le.AppendUint32(le.AppendUint64(name(b, f.Name), uint64(f.Size)), f.count)
	}
	return b
}

// parseManifest reads and checks a header. checkRecords checks the rest.
func parseManifest(file io.ReaderAt, size int64) (*manifest, error) {
	d := &decoder{in: bufio.NewReader(io.NewSectionReader(file, 0, size))}
	m := &manifest{}
	m.name = d.name()
	d.require(objectName.MatchString(m.name), "its own name is not valid")

	packs := d.uint32()
	d.require(packs <= maxPacks, "it cites too many packs")
	for i := uint32(0); i < packs && d.err == nil; i++ {
		p := pack{name: d.name(), key: d.keyID(), size: d.uint32(), live: d.uint32()}
		d.require(objectName.MatchString(p.name), "a pack's name is not valid")
		d.require(p.size < 1<<24 && p.live <= p.size, "a pack's size is out of range")
		m.packs = append(m.packs, p)
	}

	files, records := d.uint32(), uint32(0)
	d.require(files >= 1 && files <= maxFiles, "its count of files is out of range")
	for i := uint32(0); i < files && d.err == nil; i++ {
		f := fileTable{localFile: localFile{Name: d.name(), Size: int64(d.uint64())}, first: records, count: d.uint32()}
		d.require(localName.MatchString(f.Name), "a file's name is not valid")
		d.require(i == 0 || m.files[i-1].Name < f.Name, "its files are out of order")
		d.require(f.Size >= 0 && f.Size <= maxFileSize, "a file's size is out of range")
		d.require(f.count <= maxRecords-records, "it has too many records")
		records += f.count
		m.files = append(m.files, f)
	}

	m.records = table{file: file, start: d.offset, count: records}
	d.require(d.offset+int64(records)*recordSize == size, "its length does not fit its count of records")
	if d.err != nil {
		return nil, d.err
	}
	return m, nil
}

func (m *manifest) checkRecords() error {
	for _, f := range m.files {
		next := uint32(0)
		err := m.records.slice(f.first, f.count).each(func(_ uint32, r record) error {
			switch {
			case r.index < next || int64(r.index) >= chunkCount(f.Size):
				return corruptf("chunk %d of %s is out of order or beyond its end", r.index, f.Name)
			case int(r.pack) >= len(m.packs), r.length <= nonceSize+tagSize, r.length > maxSealedChunk,
				r.offset+r.length > m.packs[r.pack].size:
				return corruptf("chunk %d of %s lies outside the packs", r.index, f.Name)
			}
			next = r.index + 1
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// manifestFile is a manifest that holds its local file open.
type manifestFile struct {
	*manifest
	io.Closer
}

// loadManifest parses an open file's header. It closes the file on failure.
func loadManifest(file *os.File) (m manifestFile, err error) {
	info, err := file.Stat()
	if err == nil {
		m.manifest, err = parseManifest(file, info.Size())
	}
	if err != nil {
		file.Close()
		return manifestFile{}, err
	}
	m.Closer = file
	return m, nil
}

func (it *item) openManifest() (manifestFile, error) {
	file, err := os.Open(it.manifestPath())
	if err != nil {
		return manifestFile{}, err
	}
	return loadManifest(file)
}

// decoder reads a header's fields, and keeps the first failure.
type decoder struct {
	in     *bufio.Reader
	offset int64
	err    error
	buf    [255]byte
}

func (d *decoder) require(ok bool, problem string) {
	if !ok && d.err == nil {
		d.err = corruptf("%s", problem)
	}
}

func (d *decoder) bytes(n int) []byte {
	_, err := io.ReadFull(d.in, d.buf[:n])
	d.require(!errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF), "its header is cut short")
	if err != nil && d.err == nil {
		d.err = fmt.Errorf("read the local copy: %w", err)
	}
	d.offset += int64(n)
	return d.buf[:n]
}

func (d *decoder) name() string   { return string(d.bytes(int(d.bytes(1)[0]))) }
func (d *decoder) keyID() keyID   { return keyID(d.bytes(len(keyID{}))) }
func (d *decoder) uint32() uint32 { return binary.LittleEndian.Uint32(d.bytes(4)) }
func (d *decoder) uint64() uint64 { return binary.LittleEndian.Uint64(d.bytes(8)) }
