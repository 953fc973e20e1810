package api

import (
	"context"
	"sync"
	"time"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// recheckPeriod is how soon a long request ends after its key is revoked on another server.
const recheckPeriod = 2 * time.Second

// openRequests is the requests in progress on this server.
type openRequests struct{ all sync.Map }

type openRequest struct {
	key id.Key
	end context.CancelCauseFunc
}

// revoke ends every request of a key.
func (o *openRequests) revoke(key id.Key) {
	for entry := range o.all.Range {
		if request := entry.(*openRequest); request.key == key {
			request.end(fault.New(fault.Unauthenticated, "api_key_revoked", "the API key has been revoked"))
		}
	}
}

// whileKeyHolds returns a context that ends, with the reason as its cause, when
// the caller's key expires or is revoked.
func (s *server) whileKeyHolds(ctx context.Context, caller tenants.Caller) (_ context.Context, release func()) {
	ctx, end := context.WithCancelCause(ctx)
	request := &openRequest{caller.Key, end}
	s.open.all.Store(request, nil)
	watch := time.AfterFunc(untilRecheck(caller), func() {
		for {
			if _, err := s.Keys.Live(ctx, caller.Key); fault.Is(err, fault.Unauthenticated) {
				end(err)
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(untilRecheck(caller)):
			}
		}
	})
	return ctx, func() {
		watch.Stop()
		s.open.all.Delete(request)
		end(nil)
	}
}

func untilRecheck(caller tenants.Caller) time.Duration {
	if left := time.Until(orZero(caller.ExpiresAt)); left > 0 {
		return min(left, recheckPeriod)
	}
	return recheckPeriod
}
