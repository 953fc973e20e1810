package snapshot

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// maxNameAttempts is how many names an object is tried under when their URLs expire.
const maxNameAttempts = 3

// packer fills packs, and sends each in the background while it fills the next.
type packer struct {
	cache  *Cache
	remote Remote
	key    *chunkKey
	sends  *errgroup.Group

	// packs are the parent's and then the new ones, whose names are known once
	// sends has been waited for.
	packs  []*pack
	sealed int64 // bytes in the new packs

	slot *slot // nil while no pack is open
	open []byte
}

// add stores a chunk.
func (p *packer) add(ctx context.Context, hash chunkHash, plain []byte) (location, error) {
	if p.slot == nil {
		if len(p.packs) == maxPacks {
			return location{}, fmt.Errorf("a snapshot cites at most %d packs", maxPacks)
		}
		s, err := p.cache.slots.acquire(ctx)
		if err != nil {
			return location{}, err
		}
		p.slot, p.open = s, s.buf[:copy(s.buf, packMagic)]
		p.packs = append(p.packs, &pack{key: p.key.id})
		p.sealed += int64(len(packMagic))
	}
	offset, number := len(p.open), len(p.packs)-1
	p.open = p.cache.codec.seal(p.open, p.key, hash, plain)
	at := location{pack: uint32(number), offset: uint32(offset), length: uint32(len(p.open) - offset)}
	p.packs[number].size = uint32(len(p.open))
	p.sealed += int64(at.length)
	if len(p.open)+maxSealedChunk > slotSize {
		p.send(ctx)
	}
	return at, nil
}

func (p *packer) send(ctx context.Context) {
	s, data, sent := p.slot, p.open, p.packs[len(p.packs)-1]
	p.slot, p.open = nil, nil
	p.sends.Go(func() (err error) {
		sent.name, err = putNew(ctx, p.remote, KindPack, func(string) ([]byte, error) { return data, nil })
		p.cache.slots.release(s, err)
		return err
	})
}

// finish sends the open pack, unless the work has failed, and waits for every send.
func (p *packer) finish(ctx context.Context, failure error) error {
	if failure != nil {
		if p.slot != nil {
			p.cache.slots.release(p.slot, failure)
		}
		p.sends.Go(func() error { return failure }) // cancels the others
	} else if p.slot != nil {
		p.send(ctx)
	}
	return p.sends.Wait()
}

// putNew stores an object under a fresh name. A URL to write to is signed only
// with its name, so one that has expired takes a new name too.
func putNew(ctx context.Context, remote Remote, kind Kind, content func(name string) ([]byte, error)) (string, error) {
	for attempt := 1; ; attempt++ {
		name, err := remote.NewName(ctx, kind)
		if err == nil {
			err = checkObjectName(name)
		}
		if err != nil {
			return "", fmt.Errorf("name a %s: %w", kind, err)
		}
		data, err := content(name)
		if err != nil {
			return "", err
		}
		if err = remote.Put(ctx, name, data); err == nil {
			return name, nil
		}
		if !errors.Is(err, errRefused) || attempt == maxNameAttempts {
			return "", fmt.Errorf("write %s %s: %w", kind, name, err)
		}
	}
}
