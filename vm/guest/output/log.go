// Package output keeps the recent output of a process, so that readers can come
// and go. Stdout and stderr share one sequence of offsets. Output that a present
// reader has yet to see is never dropped: the writer waits for it instead.
package output

import (
	"sync"
	"sync/atomic"
)

// Stream names the source of some output.
type Stream uint8

// The two streams.
const (
	Stdout Stream = iota
	Stderr
)

// chunkOverhead is charged for each chunk, so that tiny ones are bounded too.
const chunkOverhead = 64

// Budget is the memory that a set of logs shares. A log may exceed its share by
// what is appended while it is full.
type Budget struct {
	Chunk   int // small writes are joined up to this size; a chunk is dropped whole
	Floor   int // what each log may always hold
	Ceiling int // what each log may hold while all together are within Total
	Total   int

	used atomic.Int64
}

// Used returns the bytes that the logs hold.
func (b *Budget) Used() int { return int(b.used.Load()) }

type chunk struct {
	offset uint64
	stream Stream
	data   []byte // only ever appended to, so readers may keep slices of it
}

func (c chunk) end() uint64 { return c.offset + uint64(len(c.data)) }

// Log is the output of one process. It is safe for concurrent use.
type Log struct {
	budget *Budget

	mu         sync.Mutex
	progress   sync.Cond // a reader advanced or left, or the log stopped holding writers
	chunks     []chunk
	start, end uint64 // the offsets that the chunks cover
	cost       int
	readers    map[*Reader]struct{}
	unblocked  bool
	closed     bool
}

// NewLog returns an empty log that draws on the budget until Drop.
func NewLog(budget *Budget) *Log {
	l := &Log{budget: budget, readers: map[*Reader]struct{}{}}
	l.progress.L = &l.mu
	return l
}

// Append copies data to the end of the log. It never waits: call WaitForRoom first.
func (l *Log) Append(stream Stream, data []byte) {
	if len(data) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	last := len(l.chunks) - 1
	if last < 0 || l.chunks[last].stream != stream || len(l.chunks[last].data)+len(data) > l.budget.Chunk {
		l.chunks = append(l.chunks, chunk{offset: l.end, stream: stream})
		l.charge(chunkOverhead)
		last++
	}
	l.chunks[last].data = append(l.chunks[last].data, data...)
	l.end += uint64(len(data))
	l.charge(len(data))
	l.trim()
	l.wakeReaders()
}

// WaitForRoom returns once no reader is a whole log behind, or after Unblock.
func (l *Log) WaitForRoom() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.unblocked && !l.trim() {
		l.progress.Wait()
	}
}

// Unblock lets writers pass from now on, so that a stalled reader cannot hold
// up the last output of a process that has ended.
func (l *Log) Unblock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unblocked = true
	l.progress.Broadcast()
}

// Close marks the end of the output. Nothing may be appended afterwards.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.wakeReaders()
}

// Drop frees all the output, which later readers see as a gap. It does nothing,
// and returns false, while the log has a reader.
func (l *Log) Drop() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.readers) > 0 {
		return false
	}
	l.charge(-l.cost)
	l.chunks, l.start = nil, l.end
	return true
}

// End returns the offset after the newest output.
func (l *Log) End() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end
}

// Held returns what the log draws from its budget.
func (l *Log) Held() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cost
}

func (l *Log) charge(bytes int) {
	l.cost += bytes
	l.budget.used.Add(int64(bytes))
}

// trim drops old chunks that no reader needs, and reports whether the log then fits.
func (l *Log) trim() bool {
	for l.cost > l.budget.Ceiling || l.cost > l.budget.Floor && l.budget.Used() > l.budget.Total {
		oldest := l.chunks[0]
		for r := range l.readers {
			if r.offset < oldest.end() {
				return false
			}
		}
		l.chunks[0] = chunk{}
		l.chunks, l.start = l.chunks[1:], oldest.end()
		l.charge(-chunkOverhead - len(oldest.data))
	}
	return true
}

func (l *Log) wakeReaders() {
	for r := range l.readers {
		select {
		case r.ready <- struct{}{}:
		default:
		}
	}
}
