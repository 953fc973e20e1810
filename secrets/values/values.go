// Package values keeps tenants' secrets. PostgreSQL holds what is known about
// each, and a secrets.Store its value, which only Resolve gives back.
package values

import (
	"cmp"
	"context"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/singleflight"

	"paddock/secrets"
	"paddock/secrets/values/internal/queries"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// Secret describes a secret. It never holds the value.
type Secret struct {
	Name       string
	Scope      Scope
	Version    int64    // 1, and one more with each Put
	Hosts      []string // all that it may be sent to; empty means any
	Labels     map[string]string
	OAuth      bool
	ExpiresAt  *time.Time
	CreatedAt  time.Time
	UpdatedAt  time.Time
	LastUsedAt *time.Time

	row string
}

// Config is what the service needs. Only HoldSandbox may be nil.
type Config struct {
	DB    *db.DB
	Audit *audit.Log
	Store secrets.Store
	// Sealer encrypts a refreshed token that has to wait in the database until
	// the Store takes it. It must be the same on every server.
	Sealer cipher.AEAD
	// Client calls token URLs, which tenants choose: pass the guarded one.
	Client *http.Client
	// CheckHost returns a host pattern in its normal form, or why it is none.
	CheckHost func(pattern string) (string, error)
	// HoldSandbox runs in the transaction that gives a sandbox a secret. It
	// refuses a deleted sandbox and locks a live one, so that no secret arrives
	// after DropSandbox.
	HoldSandbox func(ctx context.Context, tx pgx.Tx, sandbox id.Sandbox) error
}

// Service manages secrets. Every method that takes a caller needs secrets:write.
type Service struct {
	config    Config
	refreshes singleflight.Group // by value
	running   sync.RWMutex       // shared by refreshes, and kept by Close
	closed    sync.Once
}

// New returns the service.
func New(config Config) *Service {
	client := *config.Client
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	config.Client = &client
	return &Service{config: config}
}

// Close waits until the OAuth refreshes in progress are recorded, and allows no
// more. Call it before closing the Store or the database.
func (s *Service) Close() { s.closed.Do(s.running.Lock) }

// Delete removes the secret of that name in exactly that scope. Its value leaves
// the Store at the next Sweep.
func (s *Service) Delete(ctx context.Context, caller tenants.Caller, name string, scope Scope) error {
	const action = "secret.delete"
	return s.guard(ctx, caller, action, name, func() error {
		scope, err := scope.within(caller)
		if err := cmp.Or(err, CheckName(name)); err != nil {
			return err
		}
		return s.inTenant(ctx, caller.Scope(), func(tx pgx.Tx, q *queries.Queries) error {
			deleted, err := q.Delete(ctx, queries.DeleteParams{Scope: string(scope.Kind()), Owner: scope.owner(), Name: name})
			if err != nil {
				return err
			}
			if deleted == 0 {
				return fault.Missing("secret")
			}
			return audit.Append(ctx, tx, caller, audit.Entry{Action: action, Target: scope.target(name), Subject: scope.Subject})
		})
	})
}

// Get describes the secret of that name in exactly that scope.
func (s *Service) Get(ctx context.Context, caller tenants.Caller, name string, scope Scope) (secret Secret, err error) {
	err = s.guard(ctx, caller, "secret.read", name, func() error {
		scope, err := scope.within(caller)
		if err := cmp.Or(err, CheckName(name)); err != nil {
			return err
		}
		return s.inTenant(ctx, caller.Scope(), func(_ pgx.Tx, q *queries.Queries) error {
			row, err := q.Get(ctx, queries.GetParams{Scope: string(scope.Kind()), Owner: scope.owner(), Name: name})
			if errors.Is(err, pgx.ErrNoRows) {
				return fault.Missing("secret")
			}
			secret = fromRow(row)
			return err
		})
	})
	return secret, err
}

// List returns secrets, newest first. The zero scope selects all that the caller
// may see, a subject its own and its sandboxes', and any other scope only its own.
func (s *Service) List(ctx context.Context, caller tenants.Caller, scope Scope, page tenants.PageRequest) (tenants.Page[Secret], error) {
	return s.list(ctx, caller, scope, false, page)
}

// ListOwn returns the secrets of the zero Scope, and none of a narrower one.
func (s *Service) ListOwn(ctx context.Context, caller tenants.Caller, page tenants.PageRequest) (tenants.Page[Secret], error) {
	return s.list(ctx, caller, Scope{}, true, page)
}

func (s *Service) list(ctx context.Context, caller tenants.Caller, scope Scope, exact bool, page tenants.PageRequest) (tenants.Page[Secret], error) {
	window, pageErr := page.Window()
	var found []Secret
	err := s.guard(ctx, caller, "secret.list", "", func() error {
		scope, err := scope.within(caller)
		if err := cmp.Or(err, pageErr); err != nil {
			return err
		}
		params := queries.ListParams{BeforeTime: window.Time, BeforeID: window.ID, Subject: scope.Subject, Size: window.Fetch()}
		if kind := scope.Kind(); exact || kind == OfTemplate || kind == OfSandbox {
			params.Scope, params.Owner = string(kind), scope.owner()
		}
		return s.inTenant(ctx, caller.Scope(), func(_ pgx.Tx, q *queries.Queries) error {
			rows, err := q.List(ctx, params)
			for _, row := range rows {
				found = append(found, fromRow(row))
			}
			return err
		})
	})
	if err != nil {
		return tenants.Page[Secret]{}, err
	}
	return tenants.NewPage(window, found, func(s Secret) (time.Time, string) { return s.CreatedAt, s.row }), nil
}

// guard runs fn if the caller holds secrets:write, and audits a refusal by either.
func (s *Service) guard(ctx context.Context, caller tenants.Caller, action, name string, fn func() error) error {
	if CheckName(name) != nil {
		name = "" // it may be a value, pasted in the wrong place
	}
	if err := s.config.Audit.Require(ctx, caller, tenants.SecretsWrite, action, name); err != nil {
		return err
	}
	return s.config.Audit.Refused(ctx, caller, action, name, fn())
}

func (s *Service) inTenant(ctx context.Context, scope db.Scope, fn func(pgx.Tx, *queries.Queries) error) error {
	return s.config.DB.InTenant(ctx, scope, func(tx pgx.Tx) error { return fn(tx, queries.New(tx)) })
}

func fromRow(row queries.Secret) Secret {
	scope := Scope{Subject: row.Subject}
	switch Kind(row.Scope) {
	case OfTemplate:
		scope.Template = row.Owner
	case OfSandbox:
		scope.Sandbox = id.Sandbox(row.Owner)
	}
	var labels map[string]string
	if string(row.Labels) != "{}" {
		_ = json.Unmarshal(row.Labels, &labels) // commit wrote it
	}
	return Secret{
		Labels: labels, Name: row.Name, Scope: scope, Version: row.Version, Hosts: row.Hosts, OAuth: row.Oauth, ExpiresAt: row.ExpiresAt,
		CreatedAt: row.CreatedAt, UpdatedAt: row.UpdatedAt, LastUsedAt: row.LastUsedAt, row: row.ID,
	}
}
