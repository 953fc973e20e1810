// Package sso lets each team sign its members in through an OpenID provider
// of its own. A provider can assert anything, so its word counts in that team alone.
package sso

import (
	"context"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/tenants/sso/internal/queries"
)

// Config is what the service is made from.
type Config struct {
	DB      *db.DB
	Audit   *audit.Log
	Members *members.Service
	Sealer  cipher.AEAD  // makes its own nonces, and is the same on every server
	Client  *http.Client // the guarded one: a tenant chooses the addresses
	// LookupTXT returns a name's TXT records.
	LookupTXT func(ctx context.Context, name string) ([]string, error)
	PublicURL string
}

// Service is safe for concurrent use. Each method that takes a caller needs an admin, unless it says otherwise.
type Service struct {
	config Config
	client *http.Client
}

// New returns the service.
func New(config Config) *Service {
	client := *config.Client
	client.Transport = boundedTransport{client.Transport}
	return &Service{config: config, client: &client}
}

// Settings are a team's single sign-on. Issuer is empty until there is a provider.
type Settings struct {
	Provider // without its secret
	Rules
	Domains  []Domain
	TestedAt *time.Time
	Enforced bool

	revision string
	sealed   []byte
}

// Ready reports whether anyone can sign in: the provider has passed a test, and a domain is proven.
func (s Settings) Ready() bool {
	return s.TestedAt != nil && slices.ContainsFunc(s.Domains, func(d Domain) bool { return d.Proven })
}

// CallbackURL is where a team's provider sends the browser back. Each team has its own,
// so that one provider cannot have a code from another delivered to itself.
func (s *Service) CallbackURL(team id.Tenant) string { return s.SignInURL(team) + "/callback" }

// SignInURL is the page from which a team's members sign in.
func (s *Service) SignInURL(team id.Tenant) string {
	return s.config.PublicURL + "/console/sso/" + string(team)
}

// Settings returns the team's settings.
func (s *Service) Settings(ctx context.Context, caller tenants.Caller) (Settings, error) {
	if err := s.config.Members.Require(ctx, caller, members.Admin, "sso.read", ""); err != nil {
		return Settings{}, err
	}
	return s.settings(ctx, caller.Tenant)
}

func (s *Service) settings(ctx context.Context, team id.Tenant) (settings Settings, err error) {
	if !team.Valid() {
		return Settings{}, errNotSetUp()
	}
	err = s.config.DB.InTenant(ctx, db.Scope{Tenant: team}, func(tx pgx.Tx) error {
		settings, err = read(ctx, queries.New(tx))
		return err
	})
	return settings, err
}

func read(ctx context.Context, q *queries.Queries) (settings Settings, _ error) {
	domains, err := q.ListDomains(ctx)
	if err != nil {
		return settings, err
	}
	for _, row := range domains {
		settings.Domains = append(settings.Domains, Domain{Name: row.Domain, Proven: row.ProvenAt != nil, token: row.Token})
	}
	row, err := q.Get(ctx)
	if errors.Is(err, pgx.ErrNoRows) {
		return settings, nil
	} else if err != nil {
		return settings, err
	}
	settings.Provider = Provider{Issuer: row.Issuer, ClientID: row.ClientID, ExtraScopes: row.ExtraScopes}
	settings.Rules = Rules{GroupsClaim: row.GroupsClaim, DefaultRole: members.Role(row.DefaultRole), MaxAge: time.Duration(row.MaxAgeSeconds) * time.Second}
	settings.TestedAt, settings.Enforced, settings.revision, settings.sealed = row.TestedAt, row.Enforced, row.Revision, row.SealedSecret
	return settings, json.Unmarshal(row.GroupRoles, &settings.GroupRoles)
}

// change gives fn the team's settings to itself, and audits what comes of it.
func (s *Service) change(ctx context.Context, caller tenants.Caller, action, target string, fn func(q *queries.Queries, now Settings) error) error {
	if err := s.config.Members.Require(ctx, caller, members.Admin, action, target); err != nil {
		return err
	}
	return s.config.Audit.Refused(ctx, caller, action, target, s.config.DB.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) error {
		q := queries.New(tx)
		if err := q.Lock(ctx, string(caller.Tenant)); err != nil {
			return err
		}
		now, err := read(ctx, q)
		if err != nil {
			return err
		}
		if err := fn(q, now); err != nil {
			return err
		}
		return audit.Append(ctx, tx, caller, audit.Entry{Action: action, Target: target})
	}))
}

// Enforce makes single sign-on the only way in for all but owners, or ends that.
func (s *Service) Enforce(ctx context.Context, caller tenants.Caller, enforced bool) error {
	target := "off"
	if enforced {
		target = "on"
	}
	return s.change(ctx, caller, "sso.enforce", target, func(q *queries.Queries, now Settings) error {
		if enforced && !now.Ready() {
			return fault.New(fault.Conflict, "sso_not_ready", "test the provider and prove a domain before you require single sign-on")
		}
		return q.SetEnforced(ctx, enforced)
	})
}

// Remove forgets the provider, which ends the sign-ins that came through it. Members and domains stay.
func (s *Service) Remove(ctx context.Context, caller tenants.Caller) error {
	return s.change(ctx, caller, "sso.remove", "", func(q *queries.Queries, _ Settings) error { return q.Delete(ctx) })
}

func errNotSetUp() error {
	return fault.New(fault.NotFound, "sso_not_found", "single sign-on is not set up for this team")
}

func errEnforced(what string) error {
	return fault.New(fault.Conflict, "sso_enforced", "stop requiring single sign-on before you %s, or members would be locked out", what)
}
