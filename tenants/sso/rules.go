package sso

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/members"
	"paddock/tenants/sso/internal/queries"
)

// The limits of rules.
const (
	MaxGroups     = 100
	MaxGroupBytes = 256
	ShortestAge   = time.Hour
)

// Rules say what a provider's users become.
type Rules struct {
	GroupsClaim string
	// GroupRoles, unless it is empty, sets each member's role at every sign-in: the highest of their groups'.
	GroupRoles  map[string]members.Role
	DefaultRole members.Role  // for a user in none of the groups; empty refuses them
	MaxAge      time.Duration // of a sign-in
}

// SetRules holds for roles from each member's next sign-in. A shorter age holds at once.
func (s *Service) SetRules(ctx context.Context, caller tenants.Caller, rules Rules) error {
	return s.change(ctx, caller, "sso.set_rules", "", func(q *queries.Queries, now Settings) error {
		if now.Issuer == "" {
			return errNotSetUp()
		}
		groups, err := json.Marshal(rules.GroupRoles)
		if err := cmp.Or(err, rules.check()); err != nil {
			return err
		}
		return q.SetRules(ctx, queries.SetRulesParams{
			GroupsClaim: rules.GroupsClaim, GroupRoles: groups, DefaultRole: string(rules.DefaultRole), MaxAgeSeconds: int32(rules.MaxAge.Seconds()),
		})
	})
}

func (r Rules) check() error {
	switch {
	case r.MaxAge < ShortestAge || r.MaxAge > members.SignInLifetime:
		return fault.Invalidf("a sign-in must last from 1 to %.0f hours", members.SignInLifetime.Hours())
	case len(r.GroupRoles) > MaxGroups:
		return fault.Invalidf("there are %d groups; the limit is %d", len(r.GroupRoles), MaxGroups)
	case r.GroupsClaim == "":
		return fault.Invalidf("enter the name of the claim that lists a user's groups")
	}
	for group, role := range r.GroupRoles {
		if err := cmp.Or(tenants.CheckName("a group's name", group, MaxGroupBytes), checkRole(role)); err != nil {
			return err
		}
	}
	return cmp.Or(tenants.CheckName("the claim's name", r.GroupsClaim, MaxGroupBytes), checkRole(cmp.Or(r.DefaultRole, members.Viewer)))
}

func checkRole(role members.Role) error {
	if role == members.Owner {
		return fault.Invalidf("single sign-on cannot make an owner: invite them instead")
	}
	return role.Check()
}

func (r Rules) roleOf(groups []string) (role members.Role) {
	for _, group := range groups {
		if given := r.GroupRoles[group]; given.Rank() > role.Rank() {
			role = given
		}
	}
	return cmp.Or(role, r.DefaultRole)
}
