package output

import "sort"

// Reader follows a log, and holds its writers back until Close.
type Reader struct {
	log    *Log
	offset uint64
	ready  chan struct{}
}

// Piece is either some output or a gap.
type Piece struct {
	Stream Stream
	Data   []byte // must not be changed
	Gap    uint64 // bytes that were dropped
	Offset uint64 // just after this piece
}

// State is the outcome of Next.
type State uint8

// The outcomes of Next.
const (
	More    State = iota // there is a piece
	Waiting              // nothing yet: wait for Ready
	Ended                // the log is closed, and all of it was read
)

// NewReader starts reading at an offset. It returns false if that is beyond the end.
func (l *Log) NewReader(offset uint64) (*Reader, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset > l.end {
		return nil, false
	}
	r := &Reader{log: l, offset: offset, ready: make(chan struct{}, 1)}
	l.readers[r] = struct{}{}
	return r, true
}

// Next returns the next piece, without waiting. The piece's offset is valid in every state.
func (r *Reader) Next() (Piece, State) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	var piece Piece
	switch {
	case r.offset < l.start:
		piece = Piece{Gap: l.start - r.offset, Offset: l.start}
	case r.offset < l.end:
		c := l.chunks[sort.Search(len(l.chunks), func(i int) bool { return l.chunks[i].end() > r.offset })]
		piece = Piece{Stream: c.stream, Data: c.data[r.offset-c.offset:], Offset: c.end()}
	case l.closed:
		return Piece{Offset: r.offset}, Ended
	default:
		return Piece{Offset: r.offset}, Waiting
	}
	r.offset = piece.Offset
	l.progress.Broadcast()
	return piece, More
}

// Ready yields when Next may have something new.
func (r *Reader) Ready() <-chan struct{} { return r.ready }

// Close stops holding the writers back. It may be called more than once.
func (r *Reader) Close() {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	delete(r.log.readers, r)
	r.log.progress.Broadcast()
}
