package values

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"paddock/tenants/fault"
)

const (
	maxReplyBytes   = 64 << 10
	assumedLifetime = 10 * time.Minute // of an access token that comes without one
	maxLifetime     = 24 * time.Hour
	refreshMargin   = time.Minute // or half of a shorter lifetime
)

// refusals are the error codes that only new credentials cure. No other text
// from a provider is repeated, since it may hold a token.
var refusals = []string{
	"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope",
	"bad_refresh_token", "incorrect_client_credentials", // GitHub's, which come with a 200
}

type tokenReply struct {
	AccessToken  string          `json:"access_token"`
	RefreshToken string          `json:"refresh_token"`
	ExpiresIn    json.RawMessage `json:"expires_in"` // a number, or one in a string
	Error        string          `json:"error"`
}

// exchange trades r's refresh token for an access token, once. It keeps a new
// refresh token in r even when the rest of the reply is of no use.
func (s *Service) exchange(ctx context.Context, r *record) *fault.Error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	asked := time.Now()
	request, err := r.Grant.request(ctx)
	if err != nil {
		return refreshFailed("its token URL is not valid")
	}
	response, err := s.config.Client.Do(request)
	if err != nil {
		// A *url.Error quotes the URL, whose query may hold a credential.
		return refreshFailed("%s cannot be reached, is not trusted, or is at a forbidden address", request.URL.Host).Because(errors.Unwrap(err))
	}
	defer response.Body.Close()
	var reply tokenReply
	_ = json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&reply) // what cannot be read is missed below
	succeeded := response.StatusCode/100 == 2
	if succeeded && reply.RefreshToken != "" {
		r.Grant.RefreshToken = reply.RefreshToken
	}
	switch {
	case slices.Contains(refusals, reply.Error):
		return fault.New(fault.Conflict, "oauth_refresh_refused",
			"%s refused its OAuth refresh with %s: set it again with new credentials", request.URL.Host, reply.Error)
	case !succeeded || required("", reply.AccessToken, MaxValueBytes) != nil:
		return refreshFailed("%s answered %d with no usable access token", request.URL.Host, response.StatusCode)
	}
	lifetime := reply.lifetime()
	r.Value, r.Grant.GoodUntil = reply.AccessToken, asked.Add(lifetime)
	r.Grant.RefreshAt = r.Grant.GoodUntil.Add(-min(refreshMargin, lifetime/2))
	return nil
}

func (g *grant) request(ctx context.Context) (*http.Request, error) {
	form := url.Values{"grant_type": {"refresh_token"}, "refresh_token": {g.RefreshToken}}
	basic := g.ClientSecret != "" && !g.SecretInBody
	if !basic {
		form.Set("client_id", g.ClientID)
	}
	if !basic && g.ClientSecret != "" {
		form.Set("client_secret", g.ClientSecret)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, g.TokenURL, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Accept", "application/json")
	if basic {
		request.SetBasicAuth(url.QueryEscape(g.ClientID), url.QueryEscape(g.ClientSecret))
	}
	return request, nil
}

func (r tokenReply) lifetime() time.Duration {
	seconds, err := strconv.ParseFloat(strings.Trim(string(r.ExpiresIn), `"`), 64)
	if err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxLifetime.Seconds()) * float64(time.Second))
	}
	return assumedLifetime
}

func refreshFailed(format string, args ...any) *fault.Error {
	return fault.New(fault.Unavailable, "oauth_refresh_failed", "its OAuth refresh failed: "+format, args...)
}
