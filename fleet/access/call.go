package access

import (
	"context"

	"paddock/vm/guestclient"
)

// A Call is another service's request to a program in a sandbox.
type Call struct {
	Target
	Action string
	// Audited is for changes. Refusals are audited regardless.
	Audited bool
	// Invalid is what is wrong with the request itself, if anything.
	Invalid error
}

// Do runs fn under the rules of every call to an agent: the scope, the audit log and the idempotency
// key, for which T is kept as JSON. fn bounds its own time. A fault from it means that nothing was
// done; after any other error nobody knows, and a repeat of the request is refused.
func Do[T any](ctx context.Context, s *Service, c Call, fn func(context.Context) (T, error)) (T, error) {
	v := visit{Target: c.Target, action: c.Action, audited: c.Audited, invalid: c.Invalid}
	return enter(ctx, s, v, func(ctx context.Context, _ *guestclient.Client, _ string) (T, error) { return fn(ctx) })
}
