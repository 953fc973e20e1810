package snapshot

import "encoding/binary"

// index finds the record of a table that may have a given hash, in 8 bytes a
// slot: 40 bits of the hash, then the record's position plus one. The caller
// compares the whole hash. Of two hashes that agree in those bits only the first
// is kept, which at worst stores a chunk twice. The hashes are keyed, so a guest
// cannot make them cluster.
type index struct {
	slots []uint64
	used  int
}

const positionMask = 1<<24 - 1

func newIndex(records uint32) *index {
	return &index{slots: make([]uint64, 256+records+records/3)}
}

func tagOf(hash chunkHash) uint64 { return binary.LittleEndian.Uint64(hash[:]) &^ positionMask }

// probe returns the slot that holds a tag, or the empty one where it belongs.
func (x *index) probe(tag uint64) *uint64 {
	i := (tag >> 32) * uint64(len(x.slots)) >> 32
	for x.slots[i] != 0 && x.slots[i]&^positionMask != tag {
		if i++; i == uint64(len(x.slots)) {
			i = 0
		}
	}
	return &x.slots[i]
}

func (x *index) find(hash chunkHash) (position uint32, ok bool) {
	slot := *x.probe(tagOf(hash))
	return uint32(slot&positionMask) - 1, slot != 0
}

func (x *index) add(hash chunkHash, position uint32) {
	if x.used > len(x.slots)/5*4 {
		x.grow()
	}
	tag := tagOf(hash)
	if slot := x.probe(tag); *slot == 0 {
		*slot = tag | uint64(position+1)
		x.used++
	}
}

func (x *index) grow() {
	old := x.slots
	x.slots = make([]uint64, len(old)+len(old)/2)
	for _, slot := range old {
		if slot != 0 {
			*x.probe(slot &^ positionMask) = slot
		}
	}
}
