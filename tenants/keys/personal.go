package keys

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/keys/internal/queries"
)

// MaxPerMember is how many live keys a member may make for themselves.
const MaxPerMember = 100

// CreatePersonal makes a key that is no wider than the member, and ends with the membership. It needs no scope.
func (s *Service) CreatePersonal(ctx context.Context, caller tenants.Caller, spec Spec) (created Created, err error) {
	err = s.runPersonal(ctx, caller, createAction, spec.Name, func(tx pgx.Tx) error {
		switch live, err := queries.New(tx).CountPersonal(ctx, caller.Member); {
		case err != nil:
			return err
		case live >= MaxPerMember:
			return fault.New(fault.Conflict, "too_many_keys", "a member may have %d live keys: revoke some first", MaxPerMember)
		}
		spec.member = caller.Member
		created, err = issue(ctx, tx, caller, id.New[id.Key](), spec)
		return err
	})
	return created, err
}

// ListPersonal returns the member's own keys, newest first.
func (s *Service) ListPersonal(ctx context.Context, caller tenants.Caller, page tenants.PageRequest) (tenants.Page[Key], error) {
	window, err := page.Window()
	if err != nil {
		return tenants.Page[Key]{}, err
	}
	var found []Key
	err = s.runPersonal(ctx, caller, "key.list", "", func(tx pgx.Tx) error {
		rows, err := queries.New(tx).ListPersonal(ctx, queries.ListPersonalParams{
			MemberID: caller.Member, BeforeTime: window.Time, BeforeID: window.ID, Size: window.Fetch(),
		})
		for _, row := range rows {
			found = append(found, fromRow(row))
		}
		return err
	})
	return tenants.NewPage(window, found, func(k Key) (time.Time, string) { return k.CreatedAt, string(k.ID) }), err
}

// RevokePersonal ends one of the member's own keys. Any other is one that does not exist.
func (s *Service) RevokePersonal(ctx context.Context, caller tenants.Caller, keyID id.Key) (key Key, err error) {
	const action = "key.revoke"
	err = s.runPersonal(ctx, caller, action, string(keyID), func(tx pgx.Tx) error {
		key, err = find(ctx, keyID, func(ctx context.Context, keyID id.Key) (queries.ApiKey, error) {
			return queries.New(tx).RevokePersonal(ctx, queries.RevokePersonalParams{ID: keyID, MemberID: caller.Member})
		})
		if err != nil {
			return err
		}
		return audit.Append(ctx, tx, caller, audit.Entry{Action: action, Target: string(keyID), Subject: key.Subject})
	})
	return key, err
}

func (s *Service) runPersonal(ctx context.Context, caller tenants.Caller, action, target string, fn func(pgx.Tx) error) error {
	if caller.Member == "" || len(caller.Scopes) == 0 {
		return s.audit.Refused(ctx, caller, action, target, fault.New(fault.Forbidden, "not_a_member", "only a member has personal keys"))
	}
	return s.audit.Refused(ctx, caller, action, target, s.db.InTenant(ctx, caller.Scope(), fn))
}

// RevokeBeyond revokes and audits, within tx, those of a member's keys that have a scope outside keep.
func RevokeBeyond(ctx context.Context, tx pgx.Tx, by tenants.Caller, member id.Member, keep []tenants.Scope) error {
	revoked, err := queries.New(tx).RevokeBeyond(ctx, queries.RevokeBeyondParams{MemberID: member, Keep: convert[string](keep)})
	for _, row := range revoked {
		if err := audit.Append(ctx, tx, by, audit.Entry{Action: "key.revoke", Target: string(row.ID), Subject: row.Subject}); err != nil {
			return err
		}
	}
	return err
}

// holder returns the member whose key a new one will be: what a personal key makes is personal too.
// It locks the membership, so that a removal either sees the new key or prevents it.
func holder(ctx context.Context, q *queries.Queries, maker tenants.Caller, member id.Member) (id.Member, error) {
	if maker.Key != "" {
		parent, err := q.Get(ctx, maker.Key)
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			return "", err
		}
		member = parent.MemberID
	}
	if member == "" {
		return "", nil
	}
	_, err := q.HoldMember(ctx, member)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", fault.New(fault.Unauthenticated, "member_removed", "you are no longer a member of this team")
	}
	return member, err
}
