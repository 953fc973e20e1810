package values

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/secrets"
	"paddock/secrets/values/internal/queries"
	"paddock/tenants/db"
	"paddock/tenants/fault"
)

// A provider that rotates refresh tokens ends the grant when one is used twice.
// So a server holds the value's row, for longer than all its steps can take,
// rather than a lock that would keep a connection and end with it.
const (
	refreshHold = 2 * time.Minute
	turnWait    = 20 * time.Second // for another server's refresh
	stepLimit   = 15 * time.Second // for each of the read, the exchange and the write
	releaseWait = 30 * time.Second // for the database, once the provider has answered
	failureHold = 5 * time.Second  // after a failure, which is repeated meanwhile
	pollPause   = 100 * time.Millisecond
)

// refresh returns the slot's record with a live access token. The work goes on
// if ctx ends, since the provider may have rotated the refresh token by then.
func (s *Service) refresh(ctx context.Context, at slot) (record, error) {
	done := s.refreshes.DoChan(at.id, func() (any, error) { return s.refreshInTurn(context.WithoutCancel(ctx), at) })
	select {
	case result := <-done:
		return result.Val.(record), result.Err
	case <-ctx.Done():
		return record{}, ctx.Err()
	}
}

func (s *Service) refreshInTurn(ctx context.Context, at slot) (record, error) {
	if !s.running.TryRLock() {
		return record{}, refreshFailed("the server is stopping")
	}
	defer s.running.RUnlock()
	holder := newID()
	parked, err := s.awaitTurn(ctx, at, holder)
	if err != nil {
		return record{}, err
	}
	release := queries.ReleaseParams{ID: at.id, Holder: holder, Parked: parked}
	defer func() { s.release(ctx, at, release) }()

	r, err := s.latest(ctx, at, parked)
	if err != nil {
		return record{}, err
	}
	if release.Parked = nil; !r.due() {
		return r, nil
	}
	spent := r.Grant.RefreshToken
	failure := s.exchange(ctx, &r)
	if failure == nil || r.Grant.RefreshToken != spent {
		if err := s.write(ctx, at, r); err != nil {
			slog.WarnContext(ctx, "a refreshed token is parked until the secret store takes it", "path", at.path(), "error", err)
			release.Parked = s.config.Sealer.Seal(nil, nil, r.encode(), []byte(at.path()))
		}
	}
	if failure != nil {
		release.RefreshFailure, _ = json.Marshal(failure) // cannot fail
		release.Seconds = failureHold.Seconds()
		return record{}, failure
	}
	return r, nil
}

// awaitTurn takes hold of the slot, and returns what is parked there.
func (s *Service) awaitTurn(ctx context.Context, at slot, holder string) (parked []byte, err error) {
	for deadline := time.Now().Add(turnWait); time.Now().Before(deadline); time.Sleep(pollPause) {
		var held bool
		var failed []byte
		err := s.inTenant(ctx, db.Scope{Tenant: at.tenant}, func(_ pgx.Tx, q *queries.Queries) (err error) {
			parked, err = q.Hold(ctx, queries.HoldParams{ID: at.id, Holder: holder, Seconds: refreshHold.Seconds()})
			if held = err == nil; errors.Is(err, pgx.ErrNoRows) {
				failed, err = q.RefreshFailure(ctx, at.id)
			}
			return err
		})
		var failure fault.Error
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return nil, secrets.ErrNotFound
		case err != nil || held:
			return parked, err
		case json.Unmarshal(failed, &failure) == nil:
			return nil, &failure
		}
	}
	return nil, refreshFailed("another server is still refreshing it")
}

// latest returns the slot's record, having moved a parked one into the Store.
func (s *Service) latest(ctx context.Context, at slot, parked []byte) (record, error) {
	if parked == nil {
		ctx, cancel := context.WithTimeout(ctx, stepLimit)
		defer cancel()
		return s.read(ctx, at)
	}
	stored, err := s.config.Sealer.Open(nil, nil, parked, []byte(at.path()))
	if err != nil {
		return record{}, fmt.Errorf("opening the parked value of %s: %w", at.path(), err)
	}
	r, err := at.parse(stored)
	if err != nil {
		return record{}, err
	}
	if err := s.write(ctx, at, r); err != nil {
		return record{}, err
	}
	return r, s.unpark(ctx, at)
}

// unpark forgets what was parked before the next exchange can make it stale.
func (s *Service) unpark(ctx context.Context, at slot) error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	return s.inTenant(ctx, db.Scope{Tenant: at.tenant}, func(_ pgx.Tx, q *queries.Queries) error { return q.Unpark(ctx, at.id) })
}

func (s *Service) write(ctx context.Context, at slot, r record) error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	return secrets.Fault(s.config.Store.Put(ctx, at.path(), r.encode()))
}

// release lets go of the slot. It keeps trying, because what it parks may be the
// only copy of a refresh token.
func (s *Service) release(ctx context.Context, at slot, params queries.ReleaseParams) {
	ctx, cancel := context.WithTimeout(ctx, releaseWait)
	defer cancel()
	for {
		err := s.inTenant(ctx, db.Scope{Tenant: at.tenant}, func(_ pgx.Tx, q *queries.Queries) error {
			_, err := q.Release(ctx, params)
			return err
		})
		if err == nil {
			return
		}
		select {
		case <-time.After(pollPause):
		case <-ctx.Done():
			slog.ErrorContext(ctx, "the end of an OAuth refresh could not be recorded",
				"path", at.path(), "token_may_be_lost", params.Parked != nil, "error", err)
			return
		}
	}
}
