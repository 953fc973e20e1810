package templates

import (
	"sync"
	"time"
)

// memoAge is how long what every heartbeat and create asks for is remembered.
const memoAge = time.Second

// memo remembers values for memoAge. It is for few keys, since it drops none.
type memo[K comparable, V any] struct{ entries sync.Map }

type memoEntry[V any] struct {
	value V
	at    time.Time
}

// get lets several load at once: one that waited for another could hold the connection that it needs.
func (m *memo[K, V]) get(key K, load func() (V, error)) (V, error) {
	if found, ok := m.entries.Load(key); ok && time.Since(found.(memoEntry[V]).at) < memoAge {
		return found.(memoEntry[V]).value, nil
	}
	at := time.Now()
	value, err := load()
	if err == nil {
		m.entries.Store(key, memoEntry[V]{value, at})
	}
	return value, err
}
