package keys

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
	"paddock/tenants/keys/internal/queries"
)

// The limits. Revoked and expired keys do not count, and creates that run at
// the same moment may together pass a count by a few.
const (
	MaxNameBytes      = 128
	MaxPerTenant      = 100_000
	MaxPerSubject     = 1000
	MaxEgressProfiles = 100

	maxExpiryYear = 9000 // leaves room below what JSON can spell, in any time zone
)

const createAction = "key.create"

// Spec is the key to make. What it leaves out is inherited from the maker.
type Spec struct {
	Name      string
	Scopes    []tenants.Scope
	Subject   string
	ExpiresAt *time.Time

	EgressProfiles []string // need not exist yet; empty inherits

	member id.Member
}

// Created is a new key, with the secret that is shown only now.
type Created struct {
	Key
	Secret Secret
}

// Create makes a key that is no wider than its maker in scopes, subject, egress
// profiles or expiry. A replay gives the same secret again, to the same maker only.
func (s *Service) Create(ctx context.Context, caller tenants.Caller, spec Spec, once idempotency.Key) (Created, error) {
	once = once.About(spec.Subject)
	var created Created
	err := s.run(ctx, caller, createAction, spec.Name, func(tx pgx.Tx) error {
		if err := tenants.CheckSubject(spec.Subject); err != nil {
			return err
		}
		claim, err := idempotency.Claim(ctx, tx, caller, once, string(id.New[id.Key]()))
		if err != nil {
			return err
		}
		if claim.Replay {
			created, err = s.replay(ctx, tx, caller, claim)
			return err
		}
		if created, err = issue(ctx, tx, caller, id.Key(claim.Ref), spec); err != nil {
			return err
		}
		return idempotency.SaveReply(ctx, tx, caller, once, created.Secret.seal(s.sealer, sealedFor(caller, created.ID)))
	})
	if err != nil {
		return Created{}, err
	}
	return created, nil
}

// Issue makes and audits a key within tx, for a change that the key is part of.
// It is for an operator's commands: it does not ask for keys:write.
func Issue(ctx context.Context, tx pgx.Tx, caller tenants.Caller, spec Spec) (Created, error) {
	return issue(ctx, tx, caller, id.New[id.Key](), spec)
}

func issue(ctx context.Context, tx pgx.Tx, caller tenants.Caller, keyID id.Key, spec Spec) (Created, error) {
	spec, err := spec.within(caller)
	if err != nil {
		return Created{}, err
	}
	q := queries.New(tx)
	if err := checkCount(ctx, q, caller.Tenant, spec.Subject); err != nil {
		return Created{}, err
	}
	member, err := holder(ctx, q, caller, spec.member)
	if err != nil {
		return Created{}, err
	}
	secret := newSecret()
	row, err := q.Insert(ctx, queries.InsertParams{
		ID: keyID, TenantID: caller.Tenant, Subject: spec.Subject, Name: spec.Name, Scopes: convert[string](spec.Scopes),
		Hash: secret.hash(), Hint: secret.hint(), CreatedBy: caller.Actor, ExpiresAt: spec.ExpiresAt,
		EgressProfiles: spec.EgressProfiles, MemberID: member,
	})
	if err != nil {
		return Created{}, err
	}
	err = audit.Append(ctx, tx, caller, audit.Entry{Action: createAction, Target: string(keyID), Subject: spec.Subject})
	return Created{Key: fromRow(row), Secret: secret}, err
}

func (s *Service) replay(ctx context.Context, tx pgx.Tx, caller tenants.Caller, claim idempotency.Claimed) (Created, error) {
	key, err := find(ctx, id.Key(claim.Ref), queries.New(tx).Get)
	if err != nil {
		return Created{}, err
	}
	if key.CreatedBy != caller.Actor {
		return Created{}, fault.New(fault.Conflict, "idempotency_key_reused",
			"this Idempotency-Key was already used by another API key")
	}
	secret, err := unseal(s.sealer, claim.Reply, sealedFor(caller, key.ID))
	return Created{Key: key, Secret: secret}, err
}

// sealedFor binds a sealed secret to its key and its maker.
func sealedFor(maker tenants.Caller, keyID id.Key) []byte {
	return []byte(string(maker.Tenant) + " " + string(keyID) + " " + maker.Actor)
}

func checkCount(ctx context.Context, q *queries.Queries, tenant id.Tenant, subject string) error {
	live, err := q.CountLive(ctx, queries.CountLiveParams{TenantID: tenant, Subject: subject})
	if err != nil || live.InTenant < MaxPerTenant && live.InSubject < MaxPerSubject {
		return err
	}
	full := fault.New(fault.Limited, "too_many_keys",
		"a tenant may have %d live keys, and a subject %d: revoke some first", MaxPerTenant, MaxPerSubject)
	full.Retryable = false
	return full
}

// within checks the spec against its maker, and fills in what it inherits.
func (spec Spec) within(maker tenants.Caller) (Spec, error) {
	err := tenants.CheckName("name", spec.Name, MaxNameBytes)
	if err != nil {
		return Spec{}, err
	}
	if spec.Subject, err = maker.ResolveSubject(spec.Subject); err != nil {
		return Spec{}, err
	}
	if spec.Scopes, err = scopesWithin(maker, spec.Scopes); err != nil {
		return Spec{}, err
	}
	if spec.EgressProfiles, err = profilesWithin(maker, spec.EgressProfiles); err != nil {
		return Spec{}, err
	}
	spec.ExpiresAt, err = expiryWithin(maker, spec.ExpiresAt)
	return spec, err
}

func scopesWithin(maker tenants.Caller, asked []tenants.Scope) ([]tenants.Scope, error) {
	if asked == nil {
		return maker.Scopes, nil
	}
	if len(asked) == 0 {
		return nil, fault.Invalidf("scopes is empty: name at least one, or leave it out to inherit this key's")
	}
	all := tenants.AllScopes()
	for _, scope := range asked {
		if !slices.Contains(all, scope) {
			return nil, fault.Invalidf("%.64q is not a scope; the scopes are %s", scope, strings.Join(convert[string](all), ", "))
		}
		if !maker.Has(scope) {
			return nil, fault.New(fault.Forbidden, "wider_key", "this key lacks the scope %s, so it cannot grant it", scope)
		}
	}
	return slices.DeleteFunc(all, func(scope tenants.Scope) bool { return !slices.Contains(asked, scope) }), nil
}

func profilesWithin(maker tenants.Caller, asked []string) ([]string, error) {
	if len(asked) == 0 {
		return maker.EgressProfiles, nil
	}
	if len(asked) > MaxEgressProfiles {
		return nil, fault.Invalidf("egress_profiles has %d names; the limit is %d", len(asked), MaxEgressProfiles)
	}
	for _, name := range asked {
		if err := tenants.CheckProfileName(name); err != nil {
			return nil, err
		}
		if !maker.MayUseProfile(name) {
			return nil, fault.New(fault.Forbidden, "wider_key", "this key may not use the egress profile %s, so it cannot grant it", name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(asked))), nil
}

func expiryWithin(maker tenants.Caller, asked *time.Time) (*time.Time, error) {
	switch {
	case asked == nil:
		return maker.ExpiresAt, nil
	case !asked.After(time.Now()):
		return nil, fault.Invalidf("expires_at is in the past")
	case asked.Year() >= maxExpiryYear:
		return nil, fault.Invalidf("expires_at must be before the year %d; leave it out for a key that never expires", maxExpiryYear)
	case maker.ExpiresAt != nil && asked.Truncate(time.Microsecond).After(*maker.ExpiresAt):
		return nil, fault.New(fault.Forbidden, "wider_key",
			"this key expires at %s, so it cannot make one that lasts longer", maker.ExpiresAt.UTC().Format(time.RFC3339))
	}
	return asked, nil
}
