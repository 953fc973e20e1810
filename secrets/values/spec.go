package values

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"time"

	"paddock/tenants"
	"paddock/tenants/fault"
)

// The limits. Puts that run at the same moment may together pass the count by a few.
const (
	MaxNameBytes       = 128
	MaxValueBytes      = 16 << 10
	MaxOAuthFieldBytes = 2 << 10 // but a refresh token may be as long as a value
	MaxHosts           = 100
	MaxPerScope        = 1000
	MaxLabels          = 32
	MaxLabelBytes      = 8 << 10 // all names and values together

	maxExpiryYear = 9000 // leaves room below what JSON can spell, in any time zone
)

// Spec is a secret's next version. It has either Value or OAuth.
type Spec struct {
	Scope Scope
	Value Value
	OAuth *OAuth
	// Hosts are the patterns of all that the secret may be sent to. Nil keeps
	// the last version's, so that a rotation does not lift the limit by
	// accident. An empty list lifts it.
	Hosts     []string
	ExpiresAt *time.Time        // nil means never
	Labels    map[string]string // nil keeps the last version's
	// Exists, if set, is whether the secret must have an earlier version or must have none.
	Exists *bool
}

// OAuth makes a secret whose value is an access token, which Paddock refreshes.
type OAuth struct {
	TokenURL     string
	ClientID     string
	ClientSecret Value // empty for a public client
	RefreshToken Value
	SecretInBody bool // send the client's secret as a form field, not by Basic authentication
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// CheckName refuses a name that no secret can have. The error does not quote it.
func CheckName(name string) error {
	if len(name) > MaxNameBytes || !namePattern.MatchString(name) {
		return fault.Invalidf("a secret's name is up to %d letters, digits, _, - and ., and starts with neither - nor .", MaxNameBytes)
	}
	return nil
}

func (spec Spec) check() error {
	switch {
	case spec.ExpiresAt != nil && !spec.ExpiresAt.After(time.Now()):
		return fault.Invalidf("expires_at is in the past")
	case spec.ExpiresAt != nil && spec.ExpiresAt.Year() >= maxExpiryYear:
		return fault.Invalidf("expires_at must be before the year %d; leave it out for a secret that never expires", maxExpiryYear)
	case spec.OAuth == nil:
		return required("value", spec.Value.Reveal(), MaxValueBytes)
	case spec.Value.Reveal() != "":
		return fault.Invalidf("give value or oauth, not both: Paddock fetches the access token itself")
	default:
		return spec.OAuth.check()
	}
}

func checkLabels(labels map[string]string) error {
	total := 0
	for name, value := range labels {
		if err := cmp.Or(tenants.CheckName("a label's name", name, MaxLabelBytes), tenants.CheckText("a label's value", value, MaxLabelBytes)); err != nil {
			return err
		}
		total += len(name) + len(value)
	}
	if len(labels) > MaxLabels || total > MaxLabelBytes {
		return fault.Invalidf("a secret can have %d labels, of %d bytes in all", MaxLabels, MaxLabelBytes)
	}
	return nil
}

// checkVersion holds the version that a Put has made against Exists.
func (spec Spec) checkVersion(version int64) error {
	switch {
	case spec.Exists == nil || *spec.Exists == (version > 1):
		return nil
	case *spec.Exists:
		return fault.Missing("secret")
	default:
		return fault.New(fault.Conflict, "secret_exists", "a secret of that name exists already")
	}
}

func (o OAuth) check() error {
	if address, err := url.Parse(o.TokenURL); err != nil || address.Scheme != "https" || address.Hostname() == "" || address.User != nil {
		return fault.Invalidf("oauth.token_url must be an https:// URL with no user or password in it")
	}
	return cmp.Or(
		required("oauth.token_url", o.TokenURL, MaxOAuthFieldBytes),
		required("oauth.client_id", o.ClientID, MaxOAuthFieldBytes),
		required("oauth.refresh_token", o.RefreshToken.Reveal(), MaxValueBytes),
		tenants.CheckText("oauth.client_secret", o.ClientSecret.Reveal(), MaxOAuthFieldBytes),
	)
}

func required(field, text string, maxBytes int) error {
	if text == "" {
		return fault.Invalidf("%s is empty", field)
	}
	return tenants.CheckText(field, text, maxBytes)
}

// normalHosts keeps nil apart from empty.
func (s *Service) normalHosts(patterns []string) ([]string, error) {
	if len(patterns) > MaxHosts {
		return nil, fault.Invalidf("hosts has %d entries; the limit is %d", len(patterns), MaxHosts)
	}
	hosts := slices.Clone(patterns)
	for i, pattern := range patterns {
		var err error
		if hosts[i], err = s.config.CheckHost(pattern); err != nil {
			return nil, fault.Invalidf("hosts[%d]: %v", i, err)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts), nil
}
