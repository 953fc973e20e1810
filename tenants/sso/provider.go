package sso

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/tenants/sso/internal/queries"
)

// The limits of a provider's settings and answers.
const (
	MaxSettingBytes = 1024
	MaxExtraScopes  = 16

	maxAnswerBytes  = 1 << 20
	providerTimeout = 20 * time.Second // for all the calls of one step
)

var probesByTeam = members.Throttle{Name: "sso probes by team", Limit: 120, Window: time.Hour}

// Provider is how Paddock is registered at a team's OpenID provider.
type Provider struct {
	Issuer, ClientID string
	ClientSecret     string   // empty keeps the stored one, if the issuer and the client stay
	ExtraScopes      []string // beside openid, email and profile
}

// SetProvider stores a provider whose discovery document it can read. A new issuer or client needs a new test.
func (s *Service) SetProvider(ctx context.Context, caller tenants.Caller, p Provider) error {
	const action = "sso.set_provider"
	p.Issuer = strings.TrimSuffix(strings.TrimSpace(p.Issuer), "/.well-known/openid-configuration")
	p.ClientID, p.ClientSecret = strings.TrimSpace(p.ClientID), strings.TrimSpace(p.ClientSecret)
	if err := s.config.Members.Require(ctx, caller, members.Admin, action, p.Issuer); err != nil {
		return err
	}
	if err := cmp.Or(p.check(), s.config.Members.Take(ctx, probesByTeam, string(caller.Tenant))); err != nil {
		return s.config.Audit.Refused(ctx, caller, action, "", err)
	}
	if _, err := s.discover(ctx, p.Issuer); err != nil {
		return s.config.Audit.Refused(ctx, caller, action, p.Issuer, explained(err))
	}
	return s.change(ctx, caller, action, p.Issuer, func(q *queries.Queries, now Settings) error {
		same, sealed := now.Issuer == p.Issuer && now.ClientID == p.ClientID, now.sealed
		switch {
		case now.Enforced && !same:
			return errEnforced("change the issuer or the client")
		case p.ClientSecret != "":
			sealed = s.seal([]byte(p.ClientSecret), p.secretLabel(caller.Tenant))
		case !same:
			return fault.Invalidf("enter the client secret")
		}
		return q.PutProvider(ctx, queries.PutProviderParams{
			TenantID: caller.Tenant, Revision: rand.Text(), Issuer: p.Issuer, ClientID: p.ClientID, SealedSecret: sealed, ExtraScopes: p.ExtraScopes,
		})
	})
}

func (p Provider) secretLabel(team id.Tenant) string {
	return "sso secret\x00" + string(team) + "\x00" + p.Issuer + "\x00" + p.ClientID
}

var scopeName = regexp.MustCompile(`^[!#-\[\]-~]{1,128}$`)

func (p Provider) check() error {
	issuer, err := url.Parse(p.Issuer)
	switch {
	case err != nil || !isHTTPS(p.Issuer) || issuer.User != nil || strings.ContainsAny(p.Issuer, "?#"):
		return fault.Invalidf("the issuer must be an https address with no query, such as https://login.example.com")
	case p.ClientID == "":
		return fault.Invalidf("enter the client ID")
	case len(p.ExtraScopes) > MaxExtraScopes:
		return fault.Invalidf("there are %d further scopes; the limit is %d", len(p.ExtraScopes), MaxExtraScopes)
	}
	for _, scope := range p.ExtraScopes {
		if !scopeName.MatchString(scope) {
			return fault.Invalidf("%.40q cannot name a scope", scope)
		}
	}
	return cmp.Or(
		tenants.CheckName("the issuer", p.Issuer, MaxSettingBytes),
		tenants.CheckName("the client ID", p.ClientID, MaxSettingBytes),
		tenants.CheckName("the client secret", p.ClientSecret, MaxSettingBytes),
	)
}

func isHTTPS(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && parsed.Scheme == "https" && parsed.Hostname() != ""
}

// discover reads a provider's document afresh: sign-ins are few, and a cache would outlive a change of its keys.
func (s *Service) discover(ctx context.Context, issuer string) (*oidc.Provider, error) {
	ctx, cancel := context.WithTimeout(oidc.ClientContext(ctx, s.client), providerTimeout)
	defer cancel()
	provider, err := oidc.NewProvider(ctx, issuer)
	if err != nil {
		return nil, refusal("sso_discovery", "the provider's discovery document could not be read").Because(err)
	}
	if !isHTTPS(provider.Endpoint().AuthURL) || !isHTTPS(provider.Endpoint().TokenURL) {
		return nil, refusal("sso_discovery", "the provider's discovery document lacks an https address for authorization or for tokens")
	}
	return provider, nil
}

func refusal(code, format string, args ...any) *fault.Error {
	return fault.New(fault.Forbidden, code, format, args...)
}

// explained adds a refusal's cause to its message, for the admin who must put it right.
func explained(err error) error {
	if failure := fault.From(err); err != nil && failure.Kind == fault.Forbidden && failure.Cause != nil {
		return fault.New(fault.Invalid, failure.Code, "%s: %.300s", failure.Message, failure.Cause.Error())
	}
	return err
}

// boundedTransport keeps every call to a provider on TLS, and its answer small.
type boundedTransport struct{ http.RoundTripper }

func (t boundedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" {
		return nil, refusal("sso_discovery", "the provider names an address that is not https")
	}
	response, err := t.RoundTripper.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswerBytes)
	}
	return response, err
}
