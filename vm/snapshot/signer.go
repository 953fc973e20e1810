package snapshot

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

const (
	// MaxSignBatch is the most names in one call to a Signer.
	MaxSignBatch = 256

	// An upload asks for twice as many pack names each time, between these counts.
	firstNameBatch = 8
	lastNameBatch  = 64
	// maxReadURLs is how many read URLs a transfer remembers.
	maxReadURLs = 4 * MaxSignBatch
)

// Signed is a fresh object name with the URL that it is written to.
type Signed struct{ Name, URL string }

// Signer hands out the signed URLs of one transfer. A call that fails is tried
// again, unless its error wraps ErrMissing.
type Signer interface {
	// SignNew registers count fresh names, and signs a PUT for each. Some may
	// never be written.
	SignNew(ctx context.Context, kind Kind, count int) ([]Signed, error)
	// SignRead signs a GET for each name, in order.
	SignRead(ctx context.Context, names []string) ([]string, error)
}

// urlBook gets signed URLs in batches.
type urlBook struct {
	signer Signer

	mu      sync.Mutex // held while signing, so that concurrent requests share a batch
	unused  map[Kind][]Signed
	batch   int
	writes  map[string]string // by name, for the names handed out and not yet written
	reads   map[string]string
	planned []string // names to be read soon, in order
}

func newURLBook(signer Signer) *urlBook {
	return &urlBook{
		signer: signer, batch: firstNameBatch,
		unused: map[Kind][]Signed{}, writes: map[string]string{}, reads: map[string]string{},
	}
}

func (b *urlBook) newName(ctx context.Context, kind Kind) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.unused[kind]) == 0 {
		count := 1
		if kind == KindPack {
			count = b.batch
		}
		signed, err := b.signer.SignNew(ctx, kind, count)
		if err != nil {
			return "", err
		}
		if len(signed) == 0 {
			return "", fmt.Errorf("got no name for a %s", kind)
		}
		b.unused[kind], b.batch = signed, min(2*b.batch, lastNameBatch)
	}
	next := b.unused[kind][0]
	b.unused[kind], b.writes[next.Name] = b.unused[kind][1:], next.URL
	return next.Name, nil
}

func (b *urlBook) takeWriteURL(name string) (string, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	url, ok := b.writes[name]
	delete(b.writes, name)
	return url, ok
}

// dropUnusedNames forgets names whose URLs are as old as one that was refused.
func (b *urlBook) dropUnusedNames() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.unused)
	b.batch = firstNameBatch
}

func (b *urlBook) plan(names []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.planned = names
}

// readURL returns a URL for name. If the one it has is refused, which the bucket
// has turned down, it takes all that it has to have expired.
func (b *urlBook) readURL(ctx context.Context, name, refused string) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	url, ok := b.reads[name]
	if ok && url != refused {
		return url, nil
	}
	if ok || len(b.reads) >= maxReadURLs {
		clear(b.reads)
	}
	names := []string{name}
	if at := slices.Index(b.planned, name); at >= 0 {
		// Requests that start together may get here in any order.
		first := max(0, at-MaxSignBatch/4)
		names = slices.DeleteFunc(slices.Clone(b.planned[first:min(len(b.planned), first+MaxSignBatch)]),
			func(name string) bool { return b.reads[name] != "" })
	}
	urls, err := b.signer.SignRead(ctx, names)
	if err != nil {
		return "", err
	}
	if len(urls) != len(names) {
		return "", fmt.Errorf("got %d URLs for %d names", len(urls), len(names))
	}
	for i, name := range names {
		b.reads[name] = urls[i]
	}
	return b.reads[name], nil
}
