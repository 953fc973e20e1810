package scrub

import (
	"bytes"
	"encoding/binary"
	"math"
)

const (
	gramBytes = 4
	// minSampledBytes is the shortest pattern that sampling finds faster than bytes.Index.
	minSampledBytes = 12
	maxStride       = 32
	filterBits      = 16
)

type span struct{ start, end int }

// A matcher finds many patterns in one pass without reading every byte. Any
// occurrence of a pattern holds one of the four-byte grams that lie a stride
// apart in the text, so only those are looked up. It never changes.
type matcher struct {
	short             [][]byte
	stride            int
	filter            [1 << filterBits / 64]uint64
	grams             map[uint32][]candidate
	byHost            map[string][][]byte
	shortest, longest int
}

type candidate struct {
	pattern []byte
	offset  int // of the gram
}

func newMatcher(values map[string]*value) *matcher {
	m := &matcher{stride: maxStride, shortest: math.MaxInt, grams: map[uint32][]candidate{}, byHost: map[string][][]byte{}}
	var sampled [][]byte
	for _, v := range values {
		for _, host := range v.hosts {
			m.byHost[host] = append(m.byHost[host], v.forms...)
		}
		for _, p := range v.forms {
			m.shortest, m.longest = min(m.shortest, len(p)), max(m.longest, len(p))
			if len(p) < minSampledBytes {
				m.short = append(m.short, p)
			} else {
				sampled, m.stride = append(sampled, p), min(m.stride, len(p)-gramBytes+1)
			}
		}
	}
	for _, p := range sampled {
		for offset := range m.stride {
			gram := binary.LittleEndian.Uint32(p[offset:])
			m.filter[hash(gram)/64] |= 1 << (hash(gram) % 64)
			m.grams[gram] = append(m.grams[gram], candidate{p, offset})
		}
	}
	return m
}

func hash(gram uint32) uint32 { return gram * 2654435761 >> (32 - filterBits) }

// find appends every occurrence, those that overlap included.
func (m *matcher) find(spans []span, text []byte) []span {
	for _, p := range m.short {
		for from := 0; ; from++ {
			i := bytes.Index(text[from:], p)
			if i < 0 {
				break
			}
			from += i
			spans = append(spans, span{from, from + len(p)})
		}
	}
	if len(m.grams) == 0 {
		return spans
	}
	for i := m.next(text, 0); i >= 0; i = m.next(text, i+m.stride) {
		for _, c := range m.grams[binary.LittleEndian.Uint32(text[i:])] {
			if start := i - c.offset; start >= 0 && bytes.HasPrefix(text[start:], c.pattern) {
				spans = append(spans, span{start, start + len(c.pattern)})
			}
		}
	}
	return spans
}

// next returns the place of the next sampled gram that passes the filter, or -1.
func (m *matcher) next(text []byte, i int) int {
	for stride := m.stride; i+gramBytes <= len(text); i += stride {
		if h := hash(binary.LittleEndian.Uint32(text[i : i+gramBytes])); m.filter[h/64]&(1<<(h%64)) != 0 {
			return i
		}
	}
	return -1
}

// unfinished returns the length of the longest end of text that begins, without
// completing, a pattern that was sent to host.
func (m *matcher) unfinished(host string, text []byte) int {
	longest := 0
	for _, p := range m.byHost[host] {
		for end := text[max(0, len(text)-len(p)+1):]; len(end) > longest; end = end[1:] {
			i := bytes.IndexByte(end, p[0])
			if i < 0 {
				break
			}
			if end = end[i:]; bytes.HasPrefix(p, end) {
				longest = max(longest, len(end))
			}
		}
	}
	return longest
}
