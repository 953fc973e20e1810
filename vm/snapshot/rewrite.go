package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
)

// An upload may send again an eighth of what it had to send, within these bounds.
// The lower one fits any pack that is more than half dead.
const (
	rewriteShare    = 8
	minRewriteBytes = slotSize / 2
	maxRewriteBytes = 64 << 20
)

// rewrite moves the live chunks of mostly dead packs into new ones, so that the
// snapshot stops citing them. It takes the chunks from the local files.
func (u *upload) rewrite(ctx context.Context) error {
	victims := u.pickVictims()
	if len(victims) == 0 {
		return nil
	}
	records, err := u.draft.table()
	if err != nil {
		return err
	}
	u.moved = map[location]location{}
	for _, f := range u.draft.files {
		if err := u.rewriteFile(ctx, f.localFile, records.slice(f.first, f.count), victims); err != nil {
			return err
		}
	}
	for number := range victims {
		u.packer.packs[number].live = 0
	}
	return nil
}

// pickVictims chooses the deadest of the parent's own packs that fit the budget.
func (u *upload) pickVictims() map[uint32]bool {
	if u.base == nil {
		return nil
	}
	packs := u.packer.packs[:len(u.base.packs)]
	var sparse []uint32
	for number, p := range packs {
		if p.key == u.keys.own.id && p.live > 0 && p.live < p.size/2 {
			sparse = append(sparse, uint32(number))
		}
	}
	slices.SortStableFunc(sparse, func(a, b uint32) int {
		return cmp.Compare(float64(packs[a].live)/float64(packs[a].size), float64(packs[b].live)/float64(packs[b].size))
	})
	budget := min(max(u.packer.sealed/rewriteShare, minRewriteBytes), maxRewriteBytes)
	victims := map[uint32]bool{}
	for _, number := range sparse {
		if live := int64(packs[number].live); live <= budget {
			victims[number] = true
			budget -= live
		}
	}
	return victims
}

func (u *upload) rewriteFile(ctx context.Context, f localFile, records table, victims map[uint32]bool) error {
	file, err := os.Open(u.item.path(f.Name))
	if err != nil {
		return err
	}
	defer file.Close()
	noReadAhead(file)
	return records.each(func(_ uint32, r record) error {
		if !victims[r.pack] {
			return nil
		}
		to, done := u.moved[r.location]
		if !done {
			plain, err := u.readChunk(file, f.Size, r.index)
			if err != nil {
				return err
			}
			if u.keys.own.hash(sha256.Sum256(plain)) != r.hash {
				return fmt.Errorf("chunk %d of %s was changed after it entered the cache", r.index, f.Name)
			}
			if to, err = u.packer.add(ctx, r.hash, plain); err != nil {
				return err
			}
			u.moved[r.location] = to
		}
		u.packer.packs[to.pack].cite(to.length)
		return nil
	})
}
