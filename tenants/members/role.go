package members

import (
	"slices"

	"paddock/tenants"
	"paddock/tenants/fault"
)

// Role is what a member may do in a team. Each has all that the ones below it have.
type Role string

// The roles. They are stored, so a value never changes.
const (
	Viewer    Role = "viewer"
	Developer Role = "developer"
	Admin     Role = "admin"
	Owner     Role = "owner"
)

// Roles returns the roles, lowest first.
func Roles() []Role { return []Role{Viewer, Developer, Admin, Owner} }

// Rank is the role's place in Roles, from 1. Anything else has 0.
func (r Role) Rank() int { return slices.Index(Roles(), r) + 1 }

// AtLeast reports whether r may do all that least may.
func (r Role) AtLeast(least Role) bool { return r.Rank() >= least.Rank() }

// Check refuses what is not a role.
func (r Role) Check() error {
	if r.Rank() == 0 {
		return fault.Invalidf("%.32q is not a role; the roles are owner, admin, developer and viewer", r)
	}
	return nil
}

// Scopes returns what the role may ask of the other services. Personal keys need no scope.
func (r Role) Scopes() []tenants.Scope {
	switch r {
	case Owner, Admin:
		return tenants.AllScopes()
	case Developer:
		return []tenants.Scope{
			tenants.SandboxesRead, tenants.SandboxesWrite, tenants.SandboxesExec, tenants.TemplatesWrite, tenants.SecretsWrite, tenants.UsageRead,
		}
	case Viewer:
		return []tenants.Scope{tenants.SandboxesRead, tenants.UsageRead}
	default:
		return nil
	}
}

// Needs returns a Forbidden fault unless r is at least the given role.
func (r Role) Needs(least Role) error {
	if r.AtLeast(least) {
		return nil
	}
	return fault.New(fault.Forbidden, "missing_role", "this needs the role %s, and yours is %s", least, r)
}
