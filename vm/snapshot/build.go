package snapshot

import (
	"context"
	"time"
)

// build is an entry on its way into the cache, which other callers can wait for.
type build struct {
	id   string
	done chan struct{}

	// Guarded by Cache.mu.
	waiters int
	removed bool
	item    *item // set on success, with a pin taken for each waiter
	err     error // a failure that the waiters share; with neither, they try for themselves
}

func (c *Cache) startBuildLocked(id string) *build {
	b := &build{id: id, done: make(chan struct{})}
	c.builds[id] = b
	return b
}

// finishBuild publishes a build's outcome and returns its maker's pin, or nil
// if it made no item.
func (c *Cache) finishBuild(b *build, it *item, shared error) *Entry {
	c.mu.Lock()
	delete(c.builds, b.id)
	b.item, b.err = it, shared
	if it != nil {
		it.pins, it.used = 1+b.waiters, time.Now()
		if !b.removed {
			c.items[b.id] = it
		}
	}
	close(b.done)
	c.mu.Unlock()
	if it == nil {
		return nil
	}
	if b.removed {
		c.erase(it.contentsPath())
	}
	c.trim()
	return &Entry{cache: c, item: it}
}

// awaitBuild ends the wait of a caller that has counted itself in b.waiters.
func (c *Cache) awaitBuild(ctx context.Context, b *build) (*Entry, error) {
	select {
	case <-b.done:
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if b.item != nil {
		return &Entry{cache: c, item: b.item}, nil
	}
	b.waiters--
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return nil, b.err
}
