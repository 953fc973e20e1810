// Package keys makes, lists and revokes API keys, and turns a presented key
// into a caller. Only a key's SHA-256 is kept.
package keys

import (
	"cmp"
	"context"
	"crypto/cipher"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/keys/internal/queries"
)

// Key describes an API key. A time that is nil has not come, or never will.
type Key struct {
	ID         id.Key
	Name       string
	Hint       string // the secret's last four characters
	Scopes     []tenants.Scope
	Subject    string
	Member     id.Member // set for a personal key
	CreatedBy  string    // the maker's Actor
	CreatedAt  time.Time
	ExpiresAt  *time.Time
	LastUsedAt *time.Time // to within a minute
	RevokedAt  *time.Time

	EgressProfiles []string // those that it may use; empty means all
}

// Service manages API keys. Every method that takes a caller needs keys:write, except those for personal keys.
type Service struct {
	db     *db.DB
	audit  *audit.Log
	sealer cipher.AEAD
}

// New returns the service. sealer encrypts a new key's secret for as long as
// its create can be replayed, and must be the same on every server.
func New(database *db.DB, log *audit.Log, sealer cipher.AEAD) *Service {
	return &Service{db: database, audit: log, sealer: sealer}
}

// List returns keys, newest first, with revoked and expired ones. A subject
// that is not empty selects the keys bound to it.
func (s *Service) List(ctx context.Context, caller tenants.Caller, subject string, page tenants.PageRequest) (tenants.Page[Key], error) {
	subject, subjectErr := caller.ResolveSubject(subject)
	window, pageErr := page.Window()
	var found []Key
	err := s.run(ctx, caller, "key.list", "", func(tx pgx.Tx) error {
		if err := cmp.Or(subjectErr, pageErr); err != nil {
			return err
		}
		rows, err := queries.New(tx).List(ctx, queries.ListParams{
			BeforeTime: window.Time, BeforeID: window.ID, Subject: subject, Size: window.Fetch(),
		})
		for _, row := range rows {
			found = append(found, fromRow(row))
		}
		return err
	})
	if err != nil {
		return tenants.Page[Key]{}, err
	}
	return tenants.NewPage(window, found, func(k Key) (time.Time, string) { return k.CreatedAt, string(k.ID) }), nil
}

// Get returns one key.
func (s *Service) Get(ctx context.Context, caller tenants.Caller, keyID id.Key) (Key, error) {
	var key Key
	err := s.run(ctx, caller, "key.get", string(keyID), func(tx pgx.Tx) (err error) {
		key, err = find(ctx, keyID, queries.New(tx).Get)
		return err
	})
	return key, err
}

// Revoke ends a key at once, on every server. The keys that it made live on.
// Revoking a key again changes nothing.
func (s *Service) Revoke(ctx context.Context, caller tenants.Caller, keyID id.Key) (Key, error) {
	const action = "key.revoke"
	var key Key
	err := s.run(ctx, caller, action, string(keyID), func(tx pgx.Tx) (err error) {
		if key, err = find(ctx, keyID, queries.New(tx).Revoke); err != nil {
			return err
		}
		return audit.Append(ctx, tx, caller, audit.Entry{Action: action, Target: string(keyID), Subject: key.Subject})
	})
	return key, err
}

// run checks the caller's scope, runs fn in its transaction, and audits a refusal.
func (s *Service) run(ctx context.Context, caller tenants.Caller, action, target string, fn func(pgx.Tx) error) error {
	if err := s.audit.Require(ctx, caller, tenants.KeysWrite, action, target); err != nil {
		return err
	}
	return s.audit.Refused(ctx, caller, action, target, s.db.InTenant(ctx, caller.Scope(), fn))
}

// find runs a query for one key, whose ID may have come from outside.
func find(ctx context.Context, keyID id.Key, query func(context.Context, id.Key) (queries.ApiKey, error)) (Key, error) {
	if !keyID.Valid() {
		return Key{}, fault.Missing("key")
	}
	row, err := query(ctx, keyID)
	if errors.Is(err, pgx.ErrNoRows) {
		return Key{}, fault.Missing("key")
	}
	return fromRow(row), err
}

func fromRow(row queries.ApiKey) Key {
	return Key{
		ID: row.ID, Name: row.Name, Hint: row.Hint, Scopes: convert[tenants.Scope](row.Scopes), Subject: row.Subject,
		Member: row.MemberID, CreatedBy: row.CreatedBy, CreatedAt: row.CreatedAt,
		ExpiresAt: row.ExpiresAt, LastUsedAt: row.LastUsedAt, RevokedAt: row.RevokedAt,
		EgressProfiles: profilesOf(row),
	}
}

func profilesOf(row queries.ApiKey) []string {
	if len(row.EgressProfiles) == 0 {
		return nil
	}
	return row.EgressProfiles
}

func convert[To, From ~string](from []From) []To {
	to := make([]To, len(from))
	for i, value := range from {
		to[i] = To(value)
	}
	return to
}
