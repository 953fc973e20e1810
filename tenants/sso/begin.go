package sso

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"slices"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/tenants/sso/internal/queries"
)

// AttemptLifetime is how long a browser may stay at the provider.
const AttemptLifetime = 15 * time.Minute

const (
	attemptLabel = "sso attempt"
	maxNextBytes = 1024
)

var attemptsByAddress = members.Throttle{Name: "sso by address", Limit: 600, Window: 15 * time.Minute}

// Team is one that can be signed in to through its provider.
type Team struct {
	ID   id.Tenant
	Name string
}

// Departure sends a browser to a provider. The browser keeps Attempt, for Finish.
type Departure struct{ URL, Attempt string }

// attempt is what must be remembered while the browser is away.
type attempt struct {
	Team     id.Tenant `json:"team"`
	Revision string    `json:"revision"`
	State    string    `json:"state"`
	Nonce    string    `json:"nonce"`
	Verifier string    `json:"verifier"`
	Expires  time.Time `json:"expires"`
	Next     string    `json:"next,omitempty"`
	Member   id.Member `json:"member,omitempty"` // who is testing, or connecting
	Test     bool      `json:"test,omitempty"`
}

// TeamsFor returns the teams whose providers take an address, or a NotFound fault.
func (s *Service) TeamsFor(ctx context.Context, from members.Client, email string) ([]Team, error) {
	email, err := members.NormalEmail(email)
	if err != nil {
		return nil, err
	}
	if err := s.config.Members.Take(ctx, attemptsByAddress, from.Network()); err != nil {
		return nil, err
	}
	rows, err := queries.New(s.config.DB.System()).TeamsFor(ctx, domainOf(email))
	if err == nil && len(rows) == 0 {
		return nil, fault.New(fault.NotFound, "sso_not_found", "no team uses single sign-on for %s: sign in with a password", domainOf(email))
	}
	teams := make([]Team, len(rows))
	for i, row := range rows {
		teams[i] = Team{ID: row.ID, Name: row.Name}
	}
	return teams, err
}

// Team returns a team whose single sign-on is ready, or a NotFound fault.
func (s *Service) Team(ctx context.Context, team id.Tenant) (Team, error) {
	settings, err := s.settings(ctx, team)
	if err != nil {
		return Team{}, err
	}
	if !settings.Ready() {
		return Team{}, errNotSetUp()
	}
	name, err := queries.New(s.config.DB.System()).TeamName(ctx, team)
	return Team{ID: team, Name: name}, err
}

// Begin starts a sign-in. Finish hands next back.
func (s *Service) Begin(ctx context.Context, from members.Client, team id.Tenant, next string) (Departure, error) {
	return s.begin(ctx, from, attempt{Team: team, Next: next})
}

// BeginConnect starts a sign-in after which the provider's user is this member. It needs no role, but a
// sign-in with a password: the provider's word alone never takes over a membership.
func (s *Service) BeginConnect(ctx context.Context, from members.Client, who members.SignIn, team id.Tenant) (Departure, error) {
	if err := who.NeedsAccount(); err != nil {
		return Departure{}, err
	}
	access, err := s.config.Members.Open(ctx, who, team)
	if err != nil {
		return Departure{}, err
	}
	return s.begin(ctx, from, attempt{Team: team, Member: access.Caller.Member})
}

// BeginTest starts a sign-in that signs nobody in, and reports what the provider said.
func (s *Service) BeginTest(ctx context.Context, from members.Client, caller tenants.Caller) (Departure, error) {
	if err := s.config.Members.Require(ctx, caller, members.Admin, testAction, ""); err != nil {
		return Departure{}, err
	}
	departure, err := s.begin(ctx, from, attempt{Team: caller.Tenant, Member: caller.Member, Test: true})
	return departure, explained(err)
}

func (s *Service) begin(ctx context.Context, from members.Client, a attempt) (Departure, error) {
	settings, provider, err := s.reach(ctx, from, a)
	if err != nil {
		return Departure{}, err
	}
	a.Revision, a.Expires = settings.revision, time.Now().Add(AttemptLifetime)
	a.State, a.Nonce, a.Verifier = rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	if len(a.Next) > maxNextBytes { // a cookie is small
		a.Next = ""
	}
	plain, err := json.Marshal(a)
	return Departure{
		URL:     s.oauthClient(a.Team, settings, provider).AuthCodeURL(a.State, oidc.Nonce(a.Nonce), oauth2.S256ChallengeOption(a.Verifier)),
		Attempt: base64.RawURLEncoding.EncodeToString(s.seal(plain, attemptLabel)),
	}, err
}

// reach returns the settings and the provider for either end of an attempt.
func (s *Service) reach(ctx context.Context, from members.Client, a attempt) (Settings, *oidc.Provider, error) {
	if err := s.config.Members.Take(ctx, attemptsByAddress, from.Network()); err != nil {
		return Settings{}, nil, err
	}
	settings, err := s.settings(ctx, a.Team)
	switch {
	case err != nil:
		return settings, nil, err
	case settings.Issuer == "" || (!a.Test && !settings.Ready()):
		return settings, nil, errNotSetUp()
	case a.Revision != "" && a.Revision != settings.revision:
		return settings, nil, refusal("sso_changed", "the team's provider was changed meanwhile: start again")
	}
	provider, err := s.discover(ctx, settings.Issuer)
	return settings, provider, err
}

func (s *Service) oauthClient(team id.Tenant, settings Settings, provider *oidc.Provider) *oauth2.Config {
	return &oauth2.Config{
		ClientID: settings.ClientID, Endpoint: provider.Endpoint(), RedirectURL: s.CallbackURL(team),
		Scopes: slices.Concat([]string{oidc.ScopeOpenID, "email", "profile"}, settings.ExtraScopes),
	}
}
