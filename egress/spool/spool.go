package spool

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"paddock/tenants/id"
)

const (
	// DefaultMaxBytes is the default limit on the spool's files. One sandbox may
	// take an eighth of it with the uses that it begins.
	DefaultMaxBytes = 256 << 20
	// MaxBatch is the most entries that are sent at once.
	MaxBatch = 1000

	shipInterval  = 200 * time.Millisecond
	retryInterval = time.Second
	sendTimeout   = 30 * time.Second
	finalTimeout  = 2 * time.Second
)

// Config says where a spool lives.
type Config struct {
	Dir      string // created if missing; one process uses it at a time
	MaxBytes int64  // 0 means DefaultMaxBytes
	Log      *slog.Logger
}

// A Spool is the gateway's recorder, and is safe for concurrent use. Its files
// survive the death of the process. They are not synced, so a power cut may
// lose what had not yet been shipped.
type Spool struct {
	log     *slog.Logger
	queue   queue
	journal *journal
	unsent  []Entry // taken from the queue; only Run touches it
}

// Open returns a spool, which holds whatever an earlier process left in its folder.
func Open(config Config) (*Spool, error) {
	j, err := openJournal(config.Dir, cmp.Or(config.MaxBytes, DefaultMaxBytes))
	if err != nil {
		return nil, fmt.Errorf("open the egress spool: %w", err)
	}
	return &Spool{log: cmp.Or(config.Log, slog.Default()), journal: j, queue: queue{sources: map[id.Sandbox]*source{}}}, nil
}

// NewID returns an ID for an entry.
func NewID() string { return rand.Text() }

// Record queues an ordinary entry, or counts it as dropped. It never waits.
func (s *Spool) Record(e Entry) {
	e.clean()
	s.queue.add(&e, time.Now())
}

// Begin writes the use of a secret to disk. If it fails, with a *fault.Error,
// the secret must not be sent.
func (s *Spool) Begin(e Entry) error {
	e.clean()
	e.Pending = true
	return s.journal.begin(&e)
}

// Finish completes the entry with the same ID, for which Begin succeeded.
func (s *Spool) Finish(e Entry) {
	e.clean()
	e.Pending = false
	s.journal.finish(&e)
}

// Run ships entries until ctx ends, and then tries once more, briefly. A batch
// is sent again until send accepts it, so send must not fail for good on an
// entry that it cannot store, such as one of an unknown sandbox.
func (s *Spool) Run(ctx context.Context, send func(context.Context, []Entry) error) {
	for failing := false; ctx.Err() == nil; {
		err := s.ship(ctx, send)
		if err != nil && !failing && ctx.Err() == nil {
			s.log.Warn("the egress log cannot be shipped; trying again", "error", err)
		}
		wait := shipInterval
		if failing = err != nil; failing {
			wait = retryInterval
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}
	final, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalTimeout)
	defer cancel()
	if err := errors.Join(s.journal.close(), s.ship(final, send)); err != nil {
		s.log.Warn("the egress log was not all shipped; uses of secrets stay on disk", "error", err)
	}
}

func (s *Spool) ship(ctx context.Context, send func(context.Context, []Entry) error) error {
	segments, writeErr := s.journal.due()
	for _, segment := range segments {
		if err := s.shipSegment(ctx, segment, send); err != nil {
			return err
		}
		s.journal.forget()
	}
	if len(s.unsent) == 0 {
		s.unsent = merge(s.queue.take(time.Now()))
	}
	var err error
	s.unsent, err = sendAll(ctx, s.unsent, send)
	return errors.Join(writeErr, err)
}

func (s *Spool) shipSegment(ctx context.Context, segment *segment, send func(context.Context, []Entry) error) error {
	entries, skipped, err := segment.read()
	if errors.Is(err, errOtherVersion) || errors.Is(err, fs.ErrNotExist) {
		s.log.Error("passing over a file of the egress spool", "path", segment.path, "error", err)
		return nil
	}
	if err != nil {
		return err
	}
	if _, err := sendAll(ctx, merge(entries), send); err != nil {
		return err
	}
	if skipped > 0 {
		s.log.Warn("a file of the egress spool held an incomplete record", "path", segment.path, "bytes", skipped)
	}
	return os.Remove(segment.path)
}

func sendAll(ctx context.Context, entries []Entry, send func(context.Context, []Entry) error) (unsent []Entry, err error) {
	for len(entries) > 0 {
		n := min(len(entries), MaxBatch)
		attempt, cancel := context.WithTimeout(ctx, sendTimeout)
		err := send(attempt, entries[:n:n])
		cancel()
		if err != nil {
			return entries, err
		}
		entries = entries[n:]
	}
	return nil, nil
}

// merge keeps one entry for each ID, the completed one if there is one.
func merge(entries []Entry) []Entry {
	place := make(map[string]int, len(entries))
	merged := entries[:0]
	for _, e := range entries {
		if i, seen := place[e.ID]; !seen {
			place[e.ID] = len(merged)
			merged = append(merged, e)
		} else if !e.Pending {
			merged[i] = e
		}
	}
	return merged
}
