package snapshot

import (
	"context"
	"errors"
	"net/http"
)

const (
	maxFiles    = 64
	maxFileSize = 1 << 40
)

type slotPool struct{}
type codec struct{}

func newSlotPool(int) (*slotPool, error) { return nil, nil }
func newCodec(int) (*codec, error)       { return nil, nil }

// Fetch pins a snapshot, downloading it first unless it is cached.
func (c *Cache) Fetch(ctx context.Context, ref Ref, remote Remote) (*Entry, error) {
	if e, ok := c.Open(ref.ID); ok {
		return e, nil
	}
	return nil, errors.ErrUnsupported
}

// Upload stores a pinned entry, sending what parent (which may be nil) lacks.
func (c *Cache) Upload(ctx context.Context, entry *Entry, keys Keys, parent *Ref, remote Remote) (Uploaded, error) {
	return Uploaded{}, errors.ErrUnsupported
}

// Signed is a fresh object name with the URL that it is written to.
type Signed struct{ Name, URL string }

// Signer hands out signed URLs for one transfer.
type Signer interface {
	// SignNew registers count (at most MaxSignBatch) fresh names and signs a PUT for each. Some may go unused.
	SignNew(ctx context.Context, kind Kind, count int) ([]Signed, error)
	// SignRead signs a GET for each name (at most MaxSignBatch), in order.
	SignRead(ctx context.Context, names []string) ([]string, error)
}

// MaxSignBatch is the most names in one call to a Signer.
const MaxSignBatch = 256

// HTTPRemote returns the Remote for one transfer over signed URLs.
func HTTPRemote(client *http.Client, signer Signer) Remote { return nil }
