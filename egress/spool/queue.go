package spool

import (
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"paddock/tenants/id"
)

// The limits on ordinary entries.
const (
	EntriesPerSecond = 100   // for each sandbox
	EntryBurst       = 2000  // for each sandbox
	MaxQueued        = 20000 // for a worker
)

// A queue is the spool's part in memory.
type queue struct {
	mu      sync.Mutex
	entries []Entry
	sources map[id.Sandbox]*source
}

type source struct {
	limiter *rate.Limiter
	dropped int64
	last    Entry // the latest that was dropped
}

func (q *queue) add(e *Entry, now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.sources[e.Sandbox]
	if s == nil {
		s = &source{limiter: rate.NewLimiter(EntriesPerSecond, EntryBurst)}
		q.sources[e.Sandbox] = s
	}
	if len(q.entries) < MaxQueued && s.limiter.AllowN(now, 1) {
		if !e.Pending { // a pending one is replaced, and its count would go with it
			e.Dropped, s.dropped = s.dropped, 0
		}
		// Each may be a slice of a long request line.
		e.Method, e.Path, e.Host = strings.Clone(e.Method), strings.Clone(e.Path), strings.Clone(e.Host)
		q.entries = append(q.entries, *e)
	} else if !e.Pending { // its completion is still to come, and counts then
		s.dropped, s.last = s.dropped+1, *e
	}
}

// take empties the queue. The last entry of a flood is kept after all, to carry
// the count of the others.
func (q *queue) take(now time.Time) []Entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	entries := q.entries
	q.entries = nil
	for sandbox, s := range q.sources {
		if s.dropped > 0 {
			s.last.Dropped, s.dropped = s.dropped-1, 0
			entries = append(entries, s.last)
		} else if s.limiter.TokensAt(now) >= EntryBurst {
			delete(q.sources, sandbox)
		}
	}
	return entries
}
