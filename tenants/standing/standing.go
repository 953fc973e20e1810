// Package standing says whether a caller is still entitled to act, for what
// outlasts the request that showed its credential: signed tokens and open streams.
package standing

import (
	"context"
	"sync"
	"time"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// RecheckPeriod is how soon a stream ends after its key or member is removed on another server.
const RecheckPeriod = 2 * time.Second

// Checker is safe for concurrent use once its fields are set. Each function
// returns the caller as it is now, or an Unauthenticated or Forbidden fault.
type Checker struct {
	Key    func(context.Context, id.Key) (tenants.Caller, error)
	Member func(context.Context, id.Member) (tenants.Caller, error)

	open sync.Map // of *stream
}

type stream struct {
	caller tenants.Caller
	end    context.CancelCauseFunc
}

// Live returns the caller behind a token, which names a key or a member.
func (c *Checker) Live(ctx context.Context, key id.Key, member id.Member) (tenants.Caller, error) {
	if key == "" && member != "" {
		return c.Member(ctx, member)
	}
	return c.Key(ctx, key)
}

// While returns a context that ends, with an Unauthenticated fault as its cause, when the caller's
// key expires or is revoked, its member is removed or loses a scope, or its tenant is frozen.
func (c *Checker) While(ctx context.Context, caller tenants.Caller) (_ context.Context, release func()) {
	ctx, end := context.WithCancelCause(ctx)
	s := &stream{caller, end}
	c.open.Store(s, nil)
	watch := time.AfterFunc(untilRecheck(caller), func() {
		for {
			c.recheck(ctx, s)
			select {
			case <-ctx.Done():
				return
			case <-time.After(untilRecheck(caller)):
			}
		}
	})
	return ctx, func() {
		watch.Stop()
		c.open.Delete(s)
		end(nil)
	}
}

// recheck leaves a stream open if the answer is unknown, as in an outage of the database.
func (c *Checker) recheck(ctx context.Context, s *stream) {
	now, err := c.Live(ctx, s.caller.Key, s.caller.Member)
	if fault.Is(err, fault.Unauthenticated) || fault.Is(err, fault.Forbidden) {
		refusal := *fault.From(err)
		refusal.Kind = fault.Unauthenticated
		s.end(&refusal)
	}
	for _, scope := range s.caller.Scopes {
		if err == nil && !now.Has(scope) {
			s.end(fault.New(fault.Unauthenticated, "role_changed", "your role has changed"))
		}
	}
}

// KeyRevoked ends the key's streams on this server at once.
func (c *Checker) KeyRevoked(key id.Key) {
	c.end(func(caller tenants.Caller) bool { return caller.Key == key },
		fault.New(fault.Unauthenticated, "api_key_revoked", "the API key has been revoked"))
}

// MemberRemoved ends the member's streams on this server at once.
func (c *Checker) MemberRemoved(member id.Member) {
	c.end(func(caller tenants.Caller) bool { return caller.Member == member },
		fault.New(fault.Unauthenticated, "member_removed", "you are no longer a member of this team"))
}

func (c *Checker) end(matches func(tenants.Caller) bool, cause error) {
	for entry := range c.open.Range {
		if s := entry.(*stream); matches(s.caller) {
			s.end(cause)
		}
	}
}

func untilRecheck(caller tenants.Caller) time.Duration {
	if caller.ExpiresAt != nil {
		if left := time.Until(*caller.ExpiresAt); left > 0 {
			return min(left, RecheckPeriod)
		}
	}
	return RecheckPeriod
}
