// Package netrules turns E2B's network settings into an egress profile. E2B starts
// from the open internet and lets an allowance beat a denial. Paddock starts from a
// base profile and lets a denial win, so what is allowed is cut out of what is denied.
package netrules

import (
	"net/netip"
	"slices"

	"paddock/egress/policy"
	"paddock/tenants/fault"
)

// Lists are E2B's rules for egress.
type Lists struct {
	Allow []string          `json:"allowOut,omitempty"` // addresses, ranges and names
	Deny  []string          `json:"denyOut,omitempty"`  // addresses and ranges
	Rules map[string][]Rule `json:"rules,omitempty"`    // by host pattern; they grant no access
}

// Rule changes the HTTPS requests to a host.
type Rule struct {
	Transform Transform `json:"transform"`
}

// Transform sets headers.
type Transform struct {
	Headers map[string]string `json:"headers,omitempty"`
}

// Settings are all that E2B's clients say about egress.
type Settings struct {
	Lists
	Internet *bool `json:"internet,omitzero"` // false is a denial of everything
}

func (s Settings) closed() bool { return s.Internet != nil && !*s.Internet }

// IsZero reports whether the settings leave the base profile as it is.
func (s Settings) IsZero() bool { return len(s.Allow)+len(s.Deny)+len(s.Rules) == 0 && !s.closed() }

// Offline reports whether the settings plainly allow nothing, whatever the base profile.
func (s Settings) Offline() bool {
	return len(s.Allow) == 0 && (s.closed() || slices.Contains(s.Deny, everything.String()))
}

// Translation is Settings in native terms.
type Translation struct {
	Profile  policy.Profile // normalized
	Literals []Literal      // for the caller to store
	Redacted Settings       // with references in place of Literals
}

var everything = netip.MustParsePrefix("0.0.0.0/0")

// Translate lays settings over a base profile, whose own denials always stay.
func Translate(s Settings, base policy.Profile) (Translation, error) {
	if max(len(s.Allow), len(s.Deny), len(s.Rules)) > policy.MaxRules {
		return Translation{}, fault.Invalidf("allowOut, denyOut and rules can each have %d entries", policy.MaxRules)
	}
	profile, err := s.access(base)
	if err != nil {
		return Translation{}, err
	}
	t := Translation{Redacted: s}
	transforms, err := t.readRules(s.Rules)
	if err != nil {
		return Translation{}, err
	}
	if profile.Allow, err = inject(profile, transforms); err != nil {
		return Translation{}, err
	}
	t.Profile, err = policy.Normalize(profile)
	return t, err
}

// access says what may be reached.
func (s Settings) access(base policy.Profile) (policy.Profile, error) {
	allowed, err := parseTargets("allowOut", s.Allow)
	if err != nil {
		return base, err
	}
	denied, err := parseTargets("denyOut", s.Deny)
	switch {
	case err != nil:
		return base, err
	case len(denied.names) > 0:
		return base, fault.Invalidf("denyOut takes addresses and ranges, and no names")
	}
	profile := policy.Profile{Default: base.Default, ReportOnly: base.ReportOnly, Allow: slices.Clone(base.Allow), Deny: slices.Clone(base.Deny)}
	switch {
	case slices.Contains(allowed.ranges, everything):
		profile.Default = policy.DefaultAllow
		return profile, nil
	case s.closed() || slices.Contains(denied.ranges, everything):
		profile = policy.Profile{Default: policy.DefaultDeny, Deny: profile.Deny}
	case len(denied.ranges) > 0 && len(allowed.names) > 0:
		return base, fault.Invalidf("a name in allowOut cannot take precedence over a part of the internet: put %s in denyOut, or allow the name's addresses", everything)
	default:
		left, err := subtract(denied.ranges, allowed.ranges)
		if err != nil {
			return base, err
		}
		for _, prefix := range left {
			profile.Deny, profile.ReportOnly = append(profile.Deny, policy.Rule{CIDR: prefix.String()}), false
		}
	}
	if profile.Default != policy.DefaultAllow {
		for _, name := range allowed.names {
			profile.Allow = append(profile.Allow, policy.Rule{Host: name.String()})
		}
		for _, prefix := range allowed.ranges {
			profile.Allow = append(profile.Allow, policy.Rule{CIDR: prefix.String(), AllPorts: true})
		}
	}
	return profile, nil
}
