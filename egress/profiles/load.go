package profiles

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"paddock/egress/policy"
	"paddock/egress/profiles/internal/queries"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// OwnName is what logs and refusals call a sandbox's own rules. No profile can have it.
const OwnName = "(own rules)"

// Effective is what a worker compiles for a sandbox.
type Effective struct {
	Name    string         `json:"name"`
	Profile policy.Profile `json:"profile"`
	// Builtin tells the worker to take policy.Builtin(Name, its package hosts) for Profile.
	Builtin    bool          `json:"builtin,omitempty"`
	TenantDeny []policy.Rule `json:"tenant_deny,omitempty"`
	// Revision is the tenant's, as these rules were read.
	Revision int64 `json:"revision"`
	// Closed, if set, is why Profile allows nothing in place of what was chosen.
	Closed string `json:"closed,omitempty"`
}

// Conn is a transaction under either role, or db.System.
type Conn = queries.DBTX

// Load returns the rules now in force for a choice. When the
// profile is gone or unreadable, or the sandbox's own rules no longer narrow it, the result is
// rules that allow nothing: an error would leave the old ones in force.
func Load(ctx context.Context, conn Conn, tenant id.Tenant, choice Choice) (Effective, error) {
	effective, err := load(ctx, conn, tenant, choice)
	if errors.Is(err, errUnreadable) { // or one tenant's rules would fail the heartbeats of a whole node
		return effective.closed("its rules cannot be read", err), nil
	}
	return effective, err
}

func load(ctx context.Context, conn Conn, tenant id.Tenant, choice Choice) (Effective, error) {
	row, err := queries.New(conn).Load(ctx, queries.LoadParams{TenantID: tenant, Name: choice.Profile})
	if err != nil {
		return Effective{}, fmt.Errorf("loading the egress rules of %s: %w", tenant, err)
	}
	effective := Effective{Name: OwnName, Revision: row.Revision}
	if row.Deny != nil {
		denying, err := decode(row.Deny)
		if err != nil {
			return effective, err
		}
		effective.TenantDeny = denying.Deny
	}
	found, err := newCandidates(ctx, conn, choice.Own)
	if err != nil {
		return Effective{}, err
	}
	if row.Document != nil {
		found.stored[choice.Profile] = row.Document
	}
	if choice.Profile != "" || choice.Own == nil {
		err = found.check(choice.Profile, choice.Own)
	}
	switch {
	case fault.Is(err, fault.NotFound):
		return effective.closed(cmp.Or(choice.Profile, "its profile")+" does not exist", err), nil
	case fault.Is(err, fault.Forbidden), fault.Is(err, fault.Invalid):
		return effective.closed("its own rules no longer narrow "+choice.Profile, err), nil
	case err != nil:
		return effective, err
	case choice.Own != nil:
		effective.Profile = *choice.Own
	default:
		effective.Name, effective.Builtin = choice.Profile, isBuiltin(choice.Profile)
		effective.Profile, err = rulesOf(choice.Profile, row.Document, nil)
	}
	return effective, err
}

// closed puts the cause in the name too, which is all that the guest's refusals show.
func (e Effective) closed(cause string, err error) Effective {
	e.Name, e.Profile, e.Closed = "(closed: "+cause+")", policy.Profile{Default: policy.DefaultDeny}, fault.From(err).Message
	return e
}
