package snapshot

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
)

// cachedSnapshot is a pinned entry with its manifest.
type cachedSnapshot struct {
	manifestFile
	entry *Entry
}

// openCached returns nil unless a snapshot is cached with its manifest.
func (c *Cache) openCached(id string) *cachedSnapshot {
	entry, ok := c.Open(id)
	if !ok {
		return nil
	}
	if m, err := entry.item.openManifest(); err == nil {
		if m.checkRecords() == nil {
			return &cachedSnapshot{manifestFile: m, entry: entry}
		}
		m.Close()
	}
	entry.Release()
	return nil
}

func (s *cachedSnapshot) close() {
	s.Close()
	s.entry.Release()
}

// openFile returns one of the files with its size and records, or nil if there
// is none. s may be nil.
func (s *cachedSnapshot) openFile(name string) (*os.File, int64, table) {
	if s == nil {
		return nil, 0, table{}
	}
	for _, f := range s.files {
		if f.Name != name {
			continue
		}
		if file, err := os.Open(s.entry.item.path(name)); err == nil {
			return file, f.Size, s.records.slice(f.first, f.count)
		}
	}
	return nil, 0, table{}
}

// closestRelative returns the cached snapshot that cites the most bytes of m's
// packs, or nil if none cites any. It may be another tenant's: only chunks with
// equal keyed hashes are taken from it, and those are the platform's.
func (c *Cache) closestRelative(m *manifest) *cachedSnapshot {
	live := make(map[string]uint32, len(m.packs))
	for _, p := range m.packs {
		live[p.name] = p.live
	}
	c.mu.Lock()
	items := slices.Collect(maps.Values(c.items))
	c.mu.Unlock()

	closest, most := "", int64(0)
	for _, it := range items {
		other, err := it.openManifest()
		if err != nil {
			continue
		}
		other.Close()
		shared := int64(0)
		for _, p := range other.packs {
			shared += int64(min(p.live, live[p.name]))
		}
		if shared > most {
			closest, most = it.ID, shared
		}
	}
	return c.openCached(closest)
}

// cloner copies stretches of src to the same place in dst, joining those that
// touch. Where the file system can, the kernel makes each copy a reflink.
type cloner struct {
	dst, src   *os.File
	start, end int64
}

func (c *cloner) add(offset, length int64) error {
	if offset != c.end {
		if err := c.flush(); err != nil {
			return err
		}
		c.start = offset
	}
	c.end = offset + length
	return nil
}

func (c *cloner) flush() error {
	if c.start == c.end {
		return nil
	}
	_, err := c.src.Seek(c.start, io.SeekStart)
	if err == nil {
		_, err = c.dst.Seek(c.start, io.SeekStart)
	}
	if err == nil {
		_, err = io.CopyN(c.dst, c.src, c.end-c.start) // by copy_file_range
	}
	if err != nil {
		return fmt.Errorf("copy from %s: %w", c.src.Name(), err)
	}
	c.start = c.end
	return nil
}
