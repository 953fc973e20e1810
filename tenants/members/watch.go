package members

import (
	"context"
	"slices"
	"time"

	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/standing"
)

type watch struct {
	signIn id.SignIn
	end    context.CancelCauseFunc
}

// While returns a context that ends, with an Unauthenticated fault as its cause, when the sign-in with this token
// ends or no longer opens the team, which may be empty. What happens to the member is for standing.Checker to notice.
func (s *Service) While(ctx context.Context, who SignIn, token string, team id.Tenant) (_ context.Context, release func()) {
	ctx, end := context.WithCancelCause(ctx)
	w := &watch{who.ID, end}
	s.open.Store(w, nil)
	timer := time.AfterFunc(standing.RecheckPeriod, func() {
		for s.stillOpens(ctx, token, team) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(standing.RecheckPeriod):
			}
		}
		end(errSignedOut())
	})
	return ctx, func() {
		timer.Stop()
		s.open.Delete(w)
		end(nil)
	}
}

// stillOpens says yes if the answer is unknown, as in an outage of the database.
func (s *Service) stillOpens(ctx context.Context, token string, team id.Tenant) bool {
	who, err := s.Authenticate(ctx, token)
	if err != nil || team == "" {
		return !fault.Is(err, fault.Unauthenticated)
	}
	access, err := s.Open(ctx, who, team)
	return !fault.Is(err, fault.NotFound) && !access.NeedsSSO
}

// ended ends what the sign-ins have open on this server, unless their deletion failed.
func (s *Service) ended(failure error, signIns ...id.SignIn) {
	for entry := range s.open.Range {
		if w := entry.(*watch); failure == nil && slices.Contains(signIns, w.signIn) {
			w.end(errSignedOut())
		}
	}
}
