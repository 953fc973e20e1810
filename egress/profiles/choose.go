package profiles

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"paddock/egress/policy"
	"paddock/egress/profiles/internal/queries"
	"paddock/tenants"
	"paddock/tenants/fault"
)

// MaxCandidates is how many of a tenant's profiles Choose compares with a
// sandbox's own rules when the request names none.
const MaxCandidates = 16

// Choice is a sandbox's egress. It is stored with the sandbox, so the JSON names
// never change. With both fields, Own holds only while it narrows Profile.
type Choice struct {
	Profile string          `json:"profile,omitempty"`
	Own     *policy.Profile `json:"own,omitempty"`
}

// Choose checks what a caller asks for a sandbox, in one query unless it has rules
// of its own. An empty name is the tenant's default. Rules of the sandbox's own must narrow the named
// profile or, with no name, one that the key may use; only a key with
// egress:write and no list of profiles is free of the latter. The profile cannot
// be deleted until tx ends. The caller audits a refusal.
func Choose(ctx context.Context, tx pgx.Tx, caller tenants.Caller, profileName string, own *policy.Profile) (Choice, error) {
	if profileName != "" {
		if err := cmp.Or(tenants.CheckProfileName(profileName), mayUse(caller, profileName)); err != nil {
			return Choice{}, err
		}
	}
	if own != nil {
		normal, err := normalize(*own)
		if err != nil {
			return Choice{}, err
		}
		if own = &normal; profileName == "" && caller.Has(tenants.EgressWrite) && len(caller.EgressProfiles) == 0 {
			return Choice{Own: own}, nil
		}
	}
	search := own != nil && profileName == ""
	rows, err := queries.New(tx).Candidates(ctx, queries.CandidatesParams{
		TenantID: caller.Tenant, FirstDefault: firstDefault, Name: profileName,
		WithRules: own != nil, Search: search, Allowed: caller.EgressProfiles, Size: MaxCandidates,
	})
	if err != nil {
		return Choice{}, err
	}
	found, err := newCandidates(ctx, tx, own)
	if err != nil {
		return Choice{}, err
	}
	for _, row := range rows {
		if row.Name != "" {
			found.stored[row.Name] = row.Document
		}
	}
	name := cmp.Or(profileName, rows[0].DefaultProfile)
	if search {
		return found.firstNarrowed(caller, name, own)
	}
	if err := cmp.Or(mayUse(caller, name), found.check(name, own)); err != nil {
		return Choice{}, err
	}
	return Choice{Profile: name, Own: own}, nil
}

func mayUse(caller tenants.Caller, name string) error {
	if caller.MayUseProfile(name) {
		return nil
	}
	return fault.New(fault.Forbidden, "egress_profile_forbidden",
		"this key may not use the egress profile %s: name one of %s", name, strings.Join(caller.EgressProfiles, ", "))
}

// candidates are the profiles that a choice is checked against.
type candidates struct {
	stored       map[string][]byte // by name
	packageHosts []string
}

// newCandidates reads the hosts of "packages" only if there are rules to compare with it.
func newCandidates(ctx context.Context, conn Conn, own *policy.Profile) (c candidates, err error) {
	c.stored = map[string][]byte{}
	if own != nil {
		c.packageHosts, err = queries.New(conn).PackageHosts(ctx)
	}
	return c, err
}

func (c candidates) has(name string) bool {
	_, ok := c.stored[name]
	return ok || isBuiltin(name)
}

// check returns nil if the profile exists, and any rules only narrow it.
func (c candidates) check(name string, own *policy.Profile) error {
	if !c.has(name) {
		return missing(name)
	}
	if own == nil {
		return nil
	}
	parent, err := rulesOf(name, c.stored[name], c.packageHosts)
	if err != nil {
		return err
	}
	if err = policy.Narrows(*own, parent); !fault.Is(err, fault.Forbidden) {
		return err
	}
	wider := fault.From(err)
	return fault.New(wider.Kind, wider.Code, "the rules do not narrow the egress profile %s: %s", name, wider.Message)
}

// firstNarrowed tries the default, the built-in profiles, which never change, and then the rest.
func (c candidates) firstNarrowed(caller tenants.Caller, tenantDefault string, own *policy.Profile) (Choice, error) {
	others := append(policy.BuiltinNames(), slices.Sorted(maps.Keys(c.stored))...)
	others = slices.DeleteFunc(others, func(name string) bool { return name == tenantDefault })
	var explained string
	var refusal error
	for _, name := range append([]string{tenantDefault}, others...) {
		if !caller.MayUseProfile(name) || !c.has(name) {
			continue
		}
		err := c.check(name, own)
		if err == nil {
			return Choice{Profile: name, Own: own}, nil
		}
		if !fault.Is(err, fault.Forbidden) {
			return Choice{}, err
		}
		if refusal == nil || isBuiltin(explained) { // the tenant's own profile makes the best example
			explained = name
			refusal = err
		}
	}
	if refusal == nil {
		return Choice{}, missing(strings.Join(caller.EgressProfiles, " or "))
	}
	return Choice{}, fault.New(fault.Forbidden, "egress_not_narrower",
		"this key's own rules must narrow a profile that it may use, and none was found; %s", fault.From(refusal).Message)
}
