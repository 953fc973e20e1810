package files

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"paddock/vm/guestpb"
)

const (
	// maxWaitingBytes of events are kept for a watcher between two polls.
	maxWaitingBytes = 512 << 10
	eventOverhead   = 128
	// A watcher that has gone unpolled for abandonedAfter gives way when the sandbox is out of watches.
	abandonedAfter = 10 * time.Minute
)

// watchers are the watches whose events wait to be polled.
type watchers struct {
	mu   sync.Mutex
	byID map[string]*watcher
}

type watcher struct {
	stop    context.CancelFunc
	ended   chan struct{}
	barrier *barrier

	// These are guarded by watchers.mu.
	events  []*guestpb.WatchEvent
	size    int
	polled  time.Time
	over    bool
	failure error
}

// CreateWatcher starts a watch that outlives the call.
func (s *Service) CreateWatcher(req *guestpb.WatchRequest) (*guestpb.Watcher, error) {
	b, err := newBarrier()
	if err != nil {
		return nil, explain(err, "watch", req.GetPath())
	}
	ctx, stop := context.WithCancel(context.Background())
	w := &watcher{stop: stop, ended: make(chan struct{}), barrier: b, polled: time.Now()}
	id, started := rand.Text(), make(chan error, 2)
	go func() {
		defer close(w.ended)
		defer stop()
		defer b.file.Close()
		err := s.watch(ctx, req, b, func(event *guestpb.WatchEvent) error {
			if event.GetType() == guestpb.WatchEventType_WATCH_EVENT_TYPE_STARTED {
				s.watchers.add(id, w)
				started <- nil
			} else if event.GetType() != guestpb.WatchEventType_WATCH_EVENT_TYPE_KEEPALIVE {
				s.watchers.keep(w, event)
			}
			return nil
		})
		started <- err
		s.watchers.mu.Lock()
		defer s.watchers.mu.Unlock()
		w.over, w.failure = true, err
	}()
	return &guestpb.Watcher{Id: id}, <-started
}

func (all *watchers) add(id string, w *watcher) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byID == nil {
		all.byID = map[string]*watcher{}
	}
	all.byID[id] = w
	if len(all.byID) > 2*MaxWatches { // half of them have lost their folders
		delete(all.byID, all.stalest(func(w *watcher) bool { return w.over }))
	}
}

func (all *watchers) keep(w *watcher, event *guestpb.WatchEvent) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if w.size > maxWaitingBytes {
		return
	}
	if w.size += proto.Size(event) + eventOverhead; w.size > maxWaitingBytes {
		event = &guestpb.WatchEvent{Type: guestpb.WatchEventType_WATCH_EVENT_TYPE_OVERFLOW}
	}
	w.events = append(w.events, event)
}

// stalest returns the ID of the matching watcher that was polled longest ago, or "".
func (all *watchers) stalest(matches func(*watcher) bool) (found string) {
	for id, w := range all.byID {
		if matches(w) && (found == "" || w.polled.Before(all.byID[found].polled)) {
			found = id
		}
	}
	return found
}

func (all *watchers) dropAbandoned() {
	all.mu.Lock()
	id := all.stalest(func(w *watcher) bool { return !w.over && time.Since(w.polled) > abandonedAfter })
	all.mu.Unlock()
	all.remove(id)
}

// remove returns once the watch has ended, and reports whether there was one.
func (all *watchers) remove(id string) bool {
	all.mu.Lock()
	w := all.byID[id]
	delete(all.byID, id)
	all.mu.Unlock()
	if w != nil {
		w.stop()
		<-w.ended
	}
	return w != nil
}

func (all *watchers) find(id string) *watcher {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byID[id]
}

// PollWatcher takes a watcher's events, with those of every change that was made before the call.
// After the last of a watch that failed, it gives that failure.
func (s *Service) PollWatcher(id string) (events []*guestpb.WatchEvent, err error) {
	w := s.watchers.find(id)
	if w == nil {
		return nil, noSuchWatcher(id)
	}
	w.barrier.await(w.ended)
	s.watchers.mu.Lock()
	defer s.watchers.mu.Unlock()
	if len(w.events) == 0 {
		err = w.failure
	}
	events, w.events, w.size, w.polled = w.events, nil, 0, time.Now()
	return events, err
}

// RemoveWatcher ends a watcher.
func (s *Service) RemoveWatcher(id string) error {
	if !s.watchers.remove(id) {
		return noSuchWatcher(id)
	}
	return nil
}

func noSuchWatcher(id string) error {
	return guestpb.Errorf(guestpb.Cause_CAUSE_NO_SUCH_WATCHER, "there is no watcher %.64q", id)
}
