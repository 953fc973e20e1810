package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const contentsVersion = 1

// contents is the file that, written last, makes a folder a cache entry.
type contents struct {
	Version int         `json:"version"`
	ID      string      `json:"id"`
	Bytes   int64       `json:"bytes"` // allocated on disk
	Files   []localFile `json:"files"` // sorted by name
}

type localFile struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// item is a snapshot on local disk. Its folder's name is never used again, so a
// snapshot can return to the cache while pins on a removed copy remain.
type item struct {
	contents
	dir string

	// Guarded by Cache.mu.
	pins int
	used time.Time
}

func (it *item) filesDir() string        { return filepath.Join(it.dir, "files") }
func (it *item) path(name string) string { return filepath.Join(it.dir, "files", name) }
func (it *item) contentsPath() string    { return filepath.Join(it.dir, "contents.json") }

// manifestPath holds the manifest, unsealed, once the item was uploaded or fetched.
func (it *item) manifestPath() string { return filepath.Join(it.dir, "manifest") }

func loadItem(dir string) (*item, error) {
	it := &item{dir: dir}
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	it.used = info.ModTime()
	data, err := os.ReadFile(it.contentsPath())
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &it.contents); err != nil {
		return nil, err
	}
	if it.Version != contentsVersion {
		return nil, fmt.Errorf("unknown cache entry version %d", it.Version)
	}
	return it, it.checkFiles()
}

func (it *item) checkFiles() error {
	for _, f := range it.Files {
		info, err := os.Stat(it.path(f.Name))
		if err != nil {
			return err
		}
		if info.Size() != f.Size {
			return fmt.Errorf("%s has %d bytes, not %d", f.Name, info.Size(), f.Size)
		}
	}
	return nil
}

// makeItem makes a complete item, or leaves nothing.
func (c *Cache) makeItem(id string, fill func(*item) error) (*item, error) {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(c.dir, id+".")
	if err != nil {
		return nil, err
	}
	it := &item{dir: dir, contents: contents{Version: contentsVersion, ID: id}}
	if err = os.Mkdir(it.filesDir(), 0o755); err == nil {
		err = fill(it)
	}
	if err == nil {
		err = it.writeContents()
	}
	if err != nil {
		c.erase(dir)
		return nil, err
	}
	return it, nil
}

// writeContents lists the files, of which it.Files may name those to expect.
func (it *item) writeContents() error {
	found, err := os.ReadDir(it.filesDir())
	if err != nil {
		return err
	}
	if len(found) < len(it.Files) {
		return fmt.Errorf("the cache was wiped meanwhile: %w", fs.ErrNotExist)
	}
	it.Files = nil
	if len(found) == 0 || len(found) > maxFiles {
		return fmt.Errorf("a snapshot has 1 to %d files, not %d", maxFiles, len(found))
	}
	for _, f := range found {
		info, err := f.Info()
		if err := errors.Join(err, checkLocalName("file name", f.Name())); err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", f.Name())
		}
		if info.Size() > maxFileSize {
			return fmt.Errorf("%s has %d bytes, over the limit of %d", f.Name(), info.Size(), maxFileSize)
		}
		it.Files = append(it.Files, localFile{Name: f.Name(), Size: info.Size()})
		it.Bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
	}
	data, err := json.Marshal(it.contents)
	if err != nil {
		return err
	}
	return os.WriteFile(it.contentsPath(), data, 0o600)
}
