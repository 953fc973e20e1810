package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	// downloadWindow is how many wanted chunks are sorted into range reads at a time.
	downloadWindow = 4096
	// maxGap is how many unwanted bytes are read to save a request.
	maxGap = 2 * maxSealedChunk
)

// download fills a snapshot's files, which start as holes.
type download struct {
	cache    *Cache
	remote   Remote
	keys     Keys
	manifest *manifest
	files    []*os.File // in the manifest's order

	reads  *errgroup.Group
	window []wanted
}

// wanted is a chunk to be read from the bucket.
type wanted struct {
	record
	file uint32
}

// readPlanner is a Remote that gains from knowing which objects are read next.
type readPlanner interface{ planReads(names []string) }

func (d *download) run(ctx context.Context) error {
	relative := d.cache.closestRelative(d.manifest)
	if relative != nil {
		defer relative.close()
	}
	d.reads, ctx = errgroup.WithContext(ctx)
	d.reads.Go(func() error {
		for number := range d.files {
			if err := d.fillFile(ctx, uint32(number), relative); err != nil {
				return err
			}
		}
		return d.flushWindow(ctx)
	})
	return d.reads.Wait()
}

func (d *download) fillFile(ctx context.Context, number uint32, relative *cachedSnapshot) error {
	f := d.manifest.files[number]
	source, _, sourceRecords := relative.openFile(f.Name)
	if source != nil {
		defer source.Close()
	}
	held, clones := sourceRecords.cursor(), &cloner{dst: d.files[number], src: source}
	err := d.manifest.records.slice(f.first, f.count).each(func(_ uint32, r record) error {
		same, found, err := held.seek(r.index)
		if err != nil {
			return err
		}
		if found && same.hash == r.hash {
			return clones.add(chunkSpan(r.index, f.Size))
		}
		if d.window = append(d.window, wanted{record: r, file: number}); len(d.window) < downloadWindow {
			return nil
		}
		return d.flushWindow(ctx)
	})
	if err != nil {
		return err
	}
	return clones.flush()
}

// flushWindow starts the reads for the window's chunks, waiting for a slot for each.
func (d *download) flushWindow(ctx context.Context) error {
	slices.SortFunc(d.window, func(a, b wanted) int {
		return cmp.Or(cmp.Compare(a.pack, b.pack), cmp.Compare(a.offset, b.offset))
	})
	if planner, ok := d.remote.(readPlanner); ok {
		var names []string
		for i, w := range d.window {
			if i == 0 || w.pack != d.window[i-1].pack {
				names = append(names, d.manifest.packs[w.pack].name)
			}
		}
		planner.planReads(names)
	}
	for rest := d.window; len(rest) > 0; {
		chunks := slices.Clone(rest[:rangeLength(rest)])
		rest = rest[len(chunks):]
		s, err := d.cache.slots.acquire(ctx)
		if err != nil {
			return err
		}
		d.reads.Go(func() error {
			from := d.manifest.packs[chunks[0].pack]
			err := d.readRange(ctx, from, chunks, s.buf)
			d.cache.slots.release(s, err)
			if err != nil {
				return fmt.Errorf("read pack %s: %w", from.name, err)
			}
			return nil
		})
	}
	d.window = d.window[:0]
	return nil
}

// rangeLength is how many of the sorted chunks one request covers.
func rangeLength(chunks []wanted) int {
	for i := 1; i < len(chunks); i++ {
		previous, next := chunks[i-1], chunks[i]
		if next.pack != previous.pack || next.offset > previous.offset+previous.length+maxGap {
			return i
		}
	}
	return len(chunks)
}

func (d *download) readRange(ctx context.Context, from pack, chunks []wanted, buf []byte) error {
	position, last := chunks[0].offset, chunks[len(chunks)-1]
	body, err := d.remote.Get(ctx, from.name, int64(position), int64(last.offset+last.length-position))
	if err != nil {
		return err
	}
	defer body.Close()
	key := newKeyring(d.keys).find(from.key)
	// The decompressor is faster with room to spare.
	plain, buf := buf[:0:2*chunkSize], buf[2*chunkSize:]
	for i, w := range chunks {
		f := d.manifest.files[w.file]
		if i == 0 || w.location != chunks[i-1].location || w.hash != chunks[i-1].hash {
			sealed, err := readSealed(body, position, w.location, buf)
			if err != nil {
				return err
			}
			if plain, err = d.cache.codec.open(plain, key, w.hash, sealed); err != nil {
				return corruptf("chunk %d of %s %v", w.index, f.Name, err)
			}
			position = w.offset + w.length
		}
		offset, length := chunkSpan(w.index, f.Size)
		if int64(len(plain)) != length {
			return corruptf("chunk %d of %s has %d bytes, not %d", w.index, f.Name, len(plain), length)
		}
		if _, err := d.files[w.file].WriteAt(plain, offset); err != nil {
			return err
		}
	}
	return nil
}

// readSealed reads on from position to the end of a chunk, and returns the chunk.
func readSealed(body io.Reader, position uint32, at location, buf []byte) ([]byte, error) {
	if at.offset < position {
		return nil, corruptf("two chunks overlap at byte %d", at.offset)
	}
	gap := at.offset - position
	data, err := readUpTo(body, buf[:gap+at.length])
	if err != nil {
		return nil, err
	}
	if len(data) < int(gap+at.length) {
		return nil, corruptf("it is cut short before byte %d", at.offset+at.length)
	}
	return data[gap:], nil
}
