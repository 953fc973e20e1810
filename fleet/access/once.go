package access

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
)

const (
	// recordTimeout bounds the writing of an outcome, which goes on after its caller has hung up.
	recordTimeout = 10 * time.Second
	// A repeat that the agent would act on again waits this long for the first request's outcome.
	maxOutcomeWait = 15 * time.Second
	outcomePoll    = 50 * time.Millisecond
)

// once honours a visit's idempotency key. do gets a fresh process ID, or on a
// repeat the first request's, and returns the subject whose data its result is.
// With a key, do goes on after ctx has ended, and its outcome is kept for a repeat.
func once[T any](ctx context.Context, s *Service, v visit, do func(ref string) (T, string, error)) (result T, err error) {
	ref := string(id.New[id.Process]())
	if v.Key.IsZero() {
		result, _, err = do(ref)
		return result, err
	}
	claim, err := s.claim(ctx, v, ref)
	if err != nil {
		return result, err
	}
	if claim.Reply != nil {
		err = json.Unmarshal(claim.Reply, &result)
		return result, err
	}
	var outcome T
	done := make(chan error, 1)
	go func() {
		var subject string
		var err error
		outcome, subject, err = do(claim.Ref)
		if err == nil || !claim.Replay && !errors.Is(err, errInterrupted) {
			record(ctx, s, v, outcome, subject, err)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return outcome, err
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

// claim takes a visit's key, or returns what a repeat may go by.
func (s *Service) claim(ctx context.Context, v visit, ref string) (claim idempotency.Claimed, err error) {
	for giveUp := time.Now().Add(maxOutcomeWait); time.Now().Before(giveUp); time.Sleep(outcomePoll) {
		err = s.db.InTenant(ctx, v.Caller.Scope(), func(tx pgx.Tx) (err error) {
			claim, err = idempotency.Claim(ctx, tx, v.Caller, v.Key, ref)
			return err
		})
		if err != nil || !claim.Replay || claim.Reply != nil || v.repeatable {
			return claim, err
		}
	}
	return claim, fault.New(fault.Conflict, "outcome_unknown", "the first request with this Idempotency-Key is in progress, or was cut off")
}

// record keeps a result, or frees the key after a refusal, which had no effect.
// If that fails the claim stands without a reply, as after a crash.
func record[T any](ctx context.Context, s *Service, v visit, result T, subject string, refusal error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordTimeout)
	defer cancel()
	_ = s.db.InTenant(ctx, v.Caller.Scope(), func(tx pgx.Tx) error {
		if refusal != nil {
			return idempotency.Release(ctx, tx, v.Caller, v.Key)
		}
		reply, err := json.Marshal(result)
		if err != nil {
			return err
		}
		return idempotency.SaveReply(ctx, tx, v.Caller, v.Key.About(subject), reply)
	})
}
