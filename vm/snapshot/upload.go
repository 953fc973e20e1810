package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"
)

// Upload stores a pinned entry under keys, and returns once all of it is durable.
//
// parent, which may be nil, is a committed snapshot whose packs the caller keeps
// from collection until the result is committed. Chunks that it holds under
// either of keys are cited, not sent; if it is cached too, what is unchanged
// from it is not read. A parent that is missing or corrupt is logged and
// done without.
//
// The entry keeps its manifest, to serve as a cached parent in its turn. Upload
// may be repeated, and then relies on nothing that an earlier attempt sent.
func (c *Cache) Upload(ctx context.Context, entry *Entry, keys Keys, parent *Ref, remote Remote) (Uploaded, error) {
	result, err := c.upload(ctx, entry.item, keys, parent, remote)
	if err != nil {
		return Uploaded{}, fmt.Errorf("upload snapshot %s: %w", entry.item.ID, err)
	}
	return result, nil
}

// upload is the state of one call to Upload.
type upload struct {
	item   *item
	keys   keyring
	base   *base // nil without a parent
	draft  *draft
	packer *packer
	moved  map[location]location // chunks rewritten out of mostly dead packs
	chunk  []byte
	read   int64 // bytes read from the item's files
}

func (c *Cache) upload(ctx context.Context, it *item, keys Keys, parent *Ref, remote Remote) (Uploaded, error) {
	if err := keys.check(); err != nil {
		return Uploaded{}, err
	}
	scratch, err := c.scratchFile()
	if err != nil {
		return Uploaded{}, err
	}
	defer scratch.Close()
	u := &upload{item: it, keys: newKeyring(keys), draft: newDraft(scratch), chunk: make([]byte, chunkSize)}
	u.packer = &packer{cache: c, remote: remote, key: u.keys.own}
	if parent != nil {
		if u.base, err = c.openBase(ctx, *parent, u.keys, remote); err != nil {
			return Uploaded{}, fmt.Errorf("parent %s: %w", parent.ID, err)
		}
	}
	if u.base != nil {
		defer u.base.close()
		for _, p := range u.base.packs {
			p.live = 0
			u.packer.packs = append(u.packer.packs, &p)
		}
	}
	if err := u.sendChunks(ctx); err != nil {
		return Uploaded{}, err
	}
	result, err := c.publish(ctx, u, keys.Own, remote)
	if err == nil {
		c.log.Debug("uploaded a snapshot", "snapshot", it.ID, "read_bytes", u.read, "uploaded_bytes", result.UploadedBytes)
	}
	return result, err
}

func (u *upload) sendChunks(ctx context.Context) error {
	u.packer.sends, ctx = errgroup.WithContext(ctx)
	for _, f := range u.item.Files {
		if err := u.addFile(ctx, f); err != nil {
			return u.packer.finish(ctx, err)
		}
	}
	return u.packer.finish(ctx, u.rewrite(ctx))
}

func (u *upload) addFile(ctx context.Context, f localFile) error {
	file, err := os.Open(u.item.path(f.Name))
	if err != nil {
		return err
	}
	defer file.Close()
	var cached *cachedSnapshot
	if u.base != nil {
		cached = u.base.cached
	}
	baseFile, baseSize, baseRecords := cached.openFile(f.Name)
	if baseFile != nil {
		defer baseFile.Close()
	}
	u.draft.startFile(f)
	scan, inherited := newScanner(file, f.Size, baseFile, baseSize), baseRecords.cursor()
	for ctx.Err() == nil {
		batch, err := scan.next()
		if err != nil || len(batch) == 0 {
			return err
		}
		for _, c := range batch {
			done := false
			if c.unchanged {
				done, err = u.inherit(inherited, c.index)
			}
			if err == nil && !done {
				err = u.addChunk(ctx, file, f.Size, c.index)
			}
			if err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

// inherit takes over what the parent says of an unchanged chunk, unless it cites
// a pack that the child may not.
func (u *upload) inherit(records *cursor, index uint32) (done bool, err error) {
	r, found, err := records.seek(index)
	if err != nil || !found {
		return true, err // no record stands for zeros
	}
	if !u.base.usable[r.pack] {
		return false, nil
	}
	return true, u.cite(r)
}

var zeroChunk [chunkSize]byte

func (u *upload) addChunk(ctx context.Context, file *os.File, size int64, index uint32) error {
	plain, err := u.readChunk(file, size, index)
	if err != nil || bytes.Equal(plain, zeroChunk[:len(plain)]) {
		return err
	}
	digest := sha256.Sum256(plain)
	hash := u.keys.own.hash(digest)
	r, found, err := u.findStored(hash, digest)
	if err != nil {
		return err
	}
	if !found {
		r.hash = hash
		if r.location, err = u.packer.add(ctx, hash, plain); err != nil {
			return err
		}
		u.draft.fresh.add(hash, u.draft.count)
	}
	r.index = index
	return u.cite(r)
}

func (u *upload) readChunk(file *os.File, size int64, index uint32) ([]byte, error) {
	offset, length := chunkSpan(index, size)
	if _, err := file.ReadAt(u.chunk[:length], offset); err != nil {
		return nil, fmt.Errorf("read %s at %d: %w", file.Name(), offset, err)
	}
	u.read += length
	return u.chunk[:length], nil
}

// findStored looks for a chunk in the parent, under each key, and then in this upload.
func (u *upload) findStored(ownHash chunkHash, digest [sha256.Size]byte) (record, bool, error) {
	if u.base != nil {
		for _, hash := range [...]chunkHash{u.keys.platform.hash(digest), ownHash} {
			if r, found, err := u.base.find(hash); found || err != nil {
				return r, found, err
			}
		}
	}
	return u.draft.find(ownHash)
}

func (u *upload) cite(r record) error {
	u.packer.packs[r.pack].cite(r.length)
	return u.draft.add(r)
}
