package snapshot

import (
	"bufio"
	"context"
	"io"
	"os"
)

// publish ends an upload whose packs are all stored: it sends the manifest, and
// leaves a copy with the entry.
func (c *Cache) publish(ctx context.Context, u *upload, key Key, remote Remote) (Uploaded, error) {
	local, err := os.CreateTemp(c.dir, ".manifest")
	if err != nil {
		return Uploaded{}, err
	}
	defer c.erase(local.Name())
	defer local.Close()

	h, numbers := u.header()
	var result Uploaded
	var sealedSize int64
	err = c.slots.with(ctx, func(buf []byte) (err error) {
		result.Manifest, err = putNew(ctx, remote, KindManifest, func(name string) ([]byte, error) {
			h.name = name
			size, err := u.writeManifest(local, h, numbers)
			if err != nil {
				return nil, err
			}
			sealed, err := sealManifest(buf, key, io.NewSectionReader(local, 0, size), int(size))
			sealedSize = int64(len(sealed))
			return sealed, err
		})
		return err
	})
	if err != nil {
		return Uploaded{}, err
	}
	if err := os.Rename(local.Name(), u.item.manifestPath()); err != nil {
		c.log.Warn("an uploaded snapshot cannot keep its manifest", "snapshot", u.item.ID, "error", err)
	}

	result.UploadedBytes, result.StoredBytes = u.packer.sealed+sealedSize, sealedSize
	for _, p := range h.packs {
		result.Packs = append(result.Packs, p.name)
		if p.key == u.keys.own.id {
			result.StoredBytes += int64(p.size)
		}
	}
	return result, nil
}

// header lists the packs that are cited, and maps the packer's numbers to theirs.
func (u *upload) header() (h header, numbers []uint32) {
	h.files = u.draft.files
	for _, p := range u.packer.packs {
		numbers = append(numbers, uint32(len(h.packs)))
		if p.live > 0 {
			h.packs = append(h.packs, *p)
		}
	}
	return h, numbers
}

func (u *upload) writeManifest(file *os.File, h header, numbers []uint32) (size int64, err error) {
	records, err := u.draft.table()
	if err != nil {
		return 0, err
	}
	out := bufio.NewWriterSize(io.NewOffsetWriter(file, 0), tableBuffer)
	headerSize, err := out.Write(h.encode())
	if err != nil {
		return 0, err
	}
	err = records.each(func(_ uint32, r record) error {
		if u.packer.packs[r.pack].live == 0 {
			r.location = u.moved[r.location]
		}
		r.pack = numbers[r.pack]
		return writeRecord(out, r)
	})
	if err == nil {
		err = out.Flush()
	}
	if err != nil {
		return 0, err
	}
	size = int64(headerSize) + int64(records.count)*recordSize
	return size, file.Truncate(size)
}
