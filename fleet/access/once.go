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

// recordTimeout bounds the writing of an outcome, which goes on after its caller has hung up.
const recordTimeout = 10 * time.Second

// once honours a visit's idempotency key. do gets a fresh process ID, or on a
// repeat the first request's, and returns the subject whose data its result is.
func once[T any](ctx context.Context, s *Service, v visit, do func(ref string) (T, string, error)) (result T, err error) {
	claim := idempotency.Claimed{Ref: string(id.New[id.Process]())}
	if v.Key.IsZero() {
		result, _, err = do(claim.Ref)
		return result, err
	}
	err = s.db.InTenant(ctx, v.Caller.Scope(), func(tx pgx.Tx) (err error) {
		claim, err = idempotency.Claim(ctx, tx, v.Caller, v.Key, claim.Ref)
		return err
	})
	switch {
	case err != nil:
		return result, err
	case claim.Reply != nil:
		err = json.Unmarshal(claim.Reply, &result)
		return result, err
	case claim.Replay && !v.repeatable:
		return result, fault.New(fault.Conflict, "outcome_unknown", "the first request with this Idempotency-Key is in progress, or was cut off")
	}

	result, subject, err := do(claim.Ref)
	if err != nil && (claim.Replay || errors.Is(err, errInterrupted)) {
		return result, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordTimeout)
	defer cancel()
	// If this fails the claim stands without a reply, which a repeat handles above.
	_ = s.db.InTenant(ctx, v.Caller.Scope(), func(tx pgx.Tx) error {
		if err != nil { // refused, so it had no effect
			return idempotency.Release(ctx, tx, v.Caller, v.Key)
		}
		reply, err := json.Marshal(result)
		if err != nil {
			return err
		}
		return idempotency.SaveReply(ctx, tx, v.Caller, v.Key.About(subject), reply)
	})
	return result, err
}
