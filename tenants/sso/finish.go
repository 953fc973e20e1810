package sso

import (
	"cmp"
	"context"
	"crypto/subtle"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/tenants/sso/internal/queries"
)

const testAction = "sso.test"

// Arrival is the end of an attempt.
type Arrival struct {
	Ticket members.Ticket // unless it was a test
	Next   string

	Test     bool // is set even if the test failed
	User     User
	Role     members.Role // that the rules give; empty if they give none
	Unproven bool         // the user's domain is not proven, which only a test lets pass
}

// Finish takes the query with which a browser came back to a team's CallbackURL, and the Attempt that it kept.
func (s *Service) Finish(ctx context.Context, from members.Client, team id.Tenant, kept string, query url.Values) (Arrival, error) {
	a, ok := s.recall(kept)
	if !ok || a.Team != team || subtle.ConstantTimeCompare([]byte(a.State), []byte(query.Get("state"))) != 1 {
		return Arrival{}, refusal("sso_state", "this sign-in took too long, or was not begun in this browser: start again")
	}
	settings, user, err := s.redeem(ctx, from, a, query)
	domain, _ := settings.domain(domainOf(user.Email))
	arrival := Arrival{Next: a.Next, Test: a.Test, User: user, Role: settings.roleOf(user.Groups), Unproven: !domain.Proven}
	if a.Test {
		return arrival, s.finishTest(ctx, from, a, err)
	}
	if err == nil && arrival.Unproven {
		err = refusal("sso_domain", "the provider knows you as %s, and the team has not proven that domain", user.Email)
	}
	if err != nil {
		stranger := tenants.System(team)
		stranger.IP, stranger.Request = from.IP, from.Request
		return Arrival{}, s.config.Audit.Refused(ctx, stranger, "member.sign_in", user.Email, err)
	}
	arrival.Ticket, err = s.config.Members.SignInFederated(ctx, from, members.Identity{
		Team: team, Issuer: settings.Issuer, Subject: user.Subject, Email: user.Email, Name: user.Name,
		Role: arrival.Role, Managed: len(settings.GroupRoles) > 0, Connect: a.Member,
	})
	return arrival, err
}

func (s *Service) recall(kept string) (a attempt, ok bool) {
	sealed, err := base64.RawURLEncoding.DecodeString(kept)
	if err != nil {
		return a, false
	}
	plain, err := s.unseal(sealed, attemptLabel)
	return a, err == nil && json.Unmarshal(plain, &a) == nil && time.Now().Before(a.Expires)
}

func (s *Service) finishTest(ctx context.Context, from members.Client, a attempt, failure error) error {
	caller, err := s.config.Members.Live(ctx, a.Member)
	if err != nil {
		return err
	}
	caller.IP, caller.Request = from.IP, from.Request
	return s.change(ctx, caller, testAction, "", func(q *queries.Queries, _ Settings) error {
		if failure != nil {
			return explained(failure)
		}
		return q.NoteTested(ctx, a.Revision)
	})
}

// redeem trades the code for the user whom the provider vouches for.
func (s *Service) redeem(ctx context.Context, from members.Client, a attempt, query url.Values) (Settings, User, error) {
	ctx, cancel := context.WithTimeout(oidc.ClientContext(ctx, s.client), providerTimeout)
	defer cancel()
	settings, provider, err := s.reach(ctx, from, a)
	switch {
	case err != nil:
		return settings, User{}, err
	case query.Has("iss") && query.Get("iss") != settings.Issuer:
		return settings, User{}, refusal("sso_issuer", "the answer came from another issuer than the team's")
	case query.Has("error"):
		return settings, User{}, refusal("sso_denied", "the provider refused: %.200s", cmp.Or(query.Get("error_description"), query.Get("error")))
	}
	secret, err := s.unseal(settings.sealed, settings.secretLabel(a.Team))
	if err != nil {
		return settings, User{}, err
	}
	client := s.oauthClient(a.Team, settings, provider)
	client.ClientSecret = string(secret)
	token, err := client.Exchange(ctx, query.Get("code"), oauth2.VerifierOption(a.Verifier))
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // its body might repeat the secret
		err = errors.New(strings.ReplaceAll(cmp.Or(answer.ErrorCode, answer.Response.Status), client.ClientSecret, "…"))
	}
	if err != nil {
		return settings, User{}, refusal("sso_exchange", "the provider did not take the code; the client secret may be wrong").Because(err)
	}
	user, err := identify(ctx, provider, settings, token, a.Nonce)
	if failure := fault.From(err); err != nil && failure.Cause != nil {
		failure.Cause = errors.New(strings.ReplaceAll(failure.Cause.Error(), client.ClientSecret, "…"))
	}
	return settings, user, err
}
