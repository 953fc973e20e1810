package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// Fetch pins a snapshot, downloading it first unless it is cached. Concurrent
// callers share one download. Chunks that a cached relative holds in the same
// place are reflinked from it, and every other one is authenticated and checked
// against its hash. A failure leaves no entry.
func (c *Cache) Fetch(ctx context.Context, ref Ref, remote Remote) (*Entry, error) {
	if err := checkLocalName("snapshot ID", ref.ID); err != nil {
		return nil, err
	}
	for {
		if entry, ok := c.Open(ref.ID); ok {
			return entry, nil
		}
		entry, err := c.leadOrJoin(ctx, ref, remote)
		if err != nil {
			return nil, fmt.Errorf("fetch snapshot %s: %w", ref.ID, err)
		}
		if entry != nil {
			return entry, nil
		}
	}
}

// leadOrJoin returns neither an entry nor an error when the caller should look again.
func (c *Cache) leadOrJoin(ctx context.Context, ref Ref, remote Remote) (*Entry, error) {
	c.mu.Lock()
	if c.items[ref.ID] != nil {
		c.mu.Unlock()
		return nil, nil
	}
	if b := c.builds[ref.ID]; b != nil {
		b.waiters++
		c.mu.Unlock()
		return c.awaitBuild(ctx, b)
	}
	b := c.startBuildLocked(ref.ID)
	c.mu.Unlock()

	fill := func(it *item) error { return c.download(ctx, it, ref, remote) }
	it, err := c.makeItem(ref.ID, fill)
	if errors.Is(err, fs.ErrNotExist) { // the cache was wiped meanwhile
		it, err = c.makeItem(ref.ID, fill)
	}
	// Any failure but a dead bucket may be this caller's own: its context, its keys or its signer.
	var dead *deadBucketError
	if errors.As(err, &dead) {
		return c.finishBuild(b, nil, err), err
	}
	return c.finishBuild(b, it, nil), err
}

func (c *Cache) download(ctx context.Context, it *item, ref Ref, remote Remote) error {
	if err := ref.check(); err != nil {
		return err
	}
	file, err := os.Create(it.manifestPath())
	if err != nil {
		return err
	}
	m, err := c.downloadManifest(ctx, ref, remote, file)
	if err != nil {
		return err
	}
	defer m.Close()
	keys := newKeyring(ref.Keys)
	for _, p := range m.packs {
		if keys.find(p.key) == nil {
			return corruptf("pack %s was sealed under another platform key", p.name)
		}
	}

	var files []*os.File
	for _, f := range m.files {
		// Readable by all, for a VMM that gets a hard link; the cache's folder is private.
		file, err := os.OpenFile(it.path(f.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := file.Truncate(f.Size); err != nil {
			return err
		}
		files = append(files, file)
		it.Files = append(it.Files, f.localFile)
	}
	d := &download{cache: c, remote: remote, keys: ref.Keys, manifest: m.manifest, files: files}
	return d.run(ctx)
}

// downloadManifest unseals a manifest into file, which it closes on failure.
func (c *Cache) downloadManifest(ctx context.Context, ref Ref, remote Remote, file *os.File) (m manifestFile, err error) {
	if err = checkObjectName(ref.Manifest); err == nil {
		err = c.slots.with(ctx, func(buf []byte) error {
			body, err := remote.Get(ctx, ref.Manifest, 0, -1)
			if err != nil {
				return err
			}
			defer body.Close()
			return unsealManifest(file, ref.Own, body, buf)
		})
	}
	if err == nil {
		m, err = loadManifest(file)
	}
	if err == nil && m.name != ref.Manifest {
		err = corruptf("it holds the manifest %s instead", m.name)
	}
	if err == nil {
		err = m.checkRecords()
	}
	if err != nil {
		file.Close()
		return manifestFile{}, fmt.Errorf("read manifest %.80s: %w", ref.Manifest, err)
	}
	return m, nil
}
