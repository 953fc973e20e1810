package scrub

// A Stream masks a text that arrives in chunks, using the Set as it is at each.
//
// It holds back only an end of a chunk that begins a secret, so events flow at
// once. A pause tells the sender that it has guessed a secret's first bytes, so
// there is none for a secret that its host was never sent: if one is split, only
// the part in the last chunk is masked.
type Stream struct {
	set    *Set
	host   string
	recent []byte // the last bytes so far, unmasked
	held   []byte // the last bytes so far, masked and not yet returned
	joined []byte
	spans  []span
}

// Stream starts a text from a host.
func (s *Set) Stream(host string) *Stream { return &Stream{set: s, host: host} }

// Next takes a chunk, which it may change, and returns what can be passed on.
// That stays valid until the next call.
func (s *Stream) Next(chunk []byte) []byte {
	m := s.set.matcher.Load()
	if m == nil {
		return chunk
	}
	reach, before := m.longest-1, len(s.recent)
	s.recent = append(s.recent, chunk[:min(reach, len(chunk))]...)
	s.spans = s.spans[:0]
	if before > 0 {
		s.spans = m.find(s.spans, s.recent)
	}
	atSeam := len(s.spans)
	s.spans = m.find(s.spans, chunk)
	if len(chunk) > reach {
		s.recent = append(s.recent[:0], chunk[len(chunk)-reach:]...)
	} else {
		s.recent = append(s.recent[:0], s.recent[max(0, len(s.recent)-reach):]...)
	}

	out := chunk
	if len(s.held) > 0 {
		s.joined = append(append(s.joined[:0], s.held...), chunk...)
		out = s.joined
	}
	hide(out, s.spans[:atSeam], before-len(s.held))
	hide(out, s.spans[atSeam:], -len(s.held))
	ready := max(0, len(out)-m.unfinished(s.host, s.recent))
	s.held = append(s.held[:0], out[ready:]...)
	return out[:ready]
}

// End returns what was held back, once the text is known to be complete. The
// Stream can then take another text.
func (s *Stream) End() []byte {
	held := s.held
	s.held, s.recent = s.held[:0], s.recent[:0]
	return held
}
