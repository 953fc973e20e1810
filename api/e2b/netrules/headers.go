package netrules

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"paddock/egress/policy"
	"paddock/tenants/fault"
)

// SecretPrefix begins E2B's reference to a secret.
const SecretPrefix = "${e2b.secrets." //nolint:gosec // it is no credential

const httpsPort = 443

var (
	secretRef = regexp.MustCompile(regexp.QuoteMeta(SecretPrefix) + `([^{}]*)\}`)
	nativeRef = regexp.MustCompile(`\$\{(subject\.)?secret\.`)
	scheme    = regexp.MustCompile(`(?i)^(bearer|basic|token) +`)
	// plainHeader matches those that carry no credential. As secrets, their everyday values would be scrubbed from replies.
	plainHeader = regexp.MustCompile(`^(Accept|Accept-Language|Cache-Control|Content-Type|Origin|Referer|User-Agent|.*-Version)$`)
)

// Placeholder returns the text that stands for a secret in a header.
func Placeholder(name string) string {
	if name != strings.ToLower(name) { // E2B's form cannot spell it
		return policy.SecretRef{Name: name}.String()
	}
	return SecretPrefix + name + "}"
}

// Literal is a header's value that is to be a secret of the sandbox, for one host pattern.
type Literal struct {
	Name, Host string
	Value      string
}

// String keeps the value out of logs.
func (l Literal) String() string { return l.Name }

// transform is the headers for one host pattern, with native references.
type transform struct {
	host    policy.HostPattern
	headers map[string]string
}

// readRules returns the transforms in the order in which E2B tries them: names, then the longest wildcard.
func (t *Translation) readRules(rules map[string][]Rule) (transforms []transform, err error) {
	t.Redacted.Rules = map[string][]Rule{}
	for _, written := range slices.Sorted(maps.Keys(rules)) {
		host, err := policy.ParseHostPattern(written)
		if err != nil {
			return nil, fault.Invalidf("a key in rules is no host name: %v", err)
		}
		if _, twice := t.Redacted.Rules[host.String()]; twice {
			return nil, fault.Invalidf("rules has %s twice", host)
		}
		merged := map[string]string{}
		for _, rule := range rules[written] {
			for _, name := range slices.Sorted(maps.Keys(rule.Transform.Headers)) {
				merged[http.CanonicalHeaderKey(name)] = rule.Transform.Headers[name]
			}
		}
		native, err := t.readHeaders(host, merged)
		if err != nil {
			return nil, err
		}
		transforms = append(transforms, transform{host, native})
		t.Redacted.Rules[host.String()] = []Rule{{Transform{merged}}}
	}
	if len(t.Literals) > policy.MaxSecrets {
		return nil, fault.Invalidf("rules can have %d literal headers", policy.MaxSecrets)
	}
	rank := func(t transform) int {
		if name := t.host.String(); name[0] == '*' {
			return 1<<16 - len(name)
		}
		return 0
	}
	slices.SortStableFunc(transforms, func(a, b transform) int { return cmp.Compare(rank(a), rank(b)) })
	return transforms, nil
}

// readHeaders moves the literal values out of headers, and returns them all with native references.
func (t *Translation) readHeaders(host policy.HostPattern, headers map[string]string) (map[string]string, error) {
	native := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		value := secretRef.ReplaceAllStringFunc(headers[name], func(ref string) string {
			return policy.SecretRef{Name: strings.ToLower(ref[len(SecretPrefix) : len(ref)-1])}.String()
		})
		switch {
		case strings.Contains(value, "${e2b."):
			return nil, fault.New(fault.Invalid, "unsupported", "Paddock does not support iam, nor any placeholder in a header but %sNAME}", SecretPrefix)
		case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }):
			return nil, fault.Invalidf("a header for %s has a control character in its value", host)
		case !nativeRef.MatchString(value) && !plainHeader.MatchString(name) && strings.TrimSpace(value) != "":
			// The name is the same for every value, so that an update replaces it, and no other host can get it.
			sum := sha256.Sum256([]byte(host.String() + " " + name))
			prefix := scheme.FindString(strings.TrimSpace(value))
			literal := Literal{Name: fmt.Sprintf("e2b-header-%x", sum[:8]), Host: host.String(), Value: strings.TrimSpace(value)[len(prefix):]}
			t.Literals = append(t.Literals, literal)
			value, headers[name] = prefix+policy.SecretRef{Name: literal.Name}.String(), prefix+Placeholder(literal.Name)
		}
		native[name] = value
	}
	// Checked here too, since no rule of the result has them if the host cannot be reached.
	_, err := policy.Normalize(policy.Profile{Allow: []policy.Rule{{Host: host.String(), Inject: native}}})
	if err != nil {
		return nil, fault.Invalidf("the headers for %s: %s", host, strings.TrimPrefix(fault.From(err).Message, "allow[0].inject"))
	}
	return native, nil
}

// inject returns the profile's allow rules, after copies that add headers to whatever HTTPS they or the default let through.
func inject(profile policy.Profile, transforms []transform) ([]policy.Rule, error) {
	var rules []policy.Rule
	for _, t := range transforms {
		for _, granted := range profile.Allow {
			if rule, ok := t.within(granted); ok {
				rules = append(rules, rule)
			}
		}
		if profile.Default == policy.DefaultAllow {
			rules = append(rules, policy.Rule{Host: t.host.String(), Ports: []int{httpsPort}, Inject: t.headers})
		}
		if len(rules) > policy.MaxRules {
			return nil, fault.Invalidf("rules and allowOut together make more than %d egress rules", policy.MaxRules)
		}
	}
	return append(rules, profile.Allow...), nil
}

// within returns the part of a rule that the transform applies to.
func (t transform) within(granted policy.Rule) (policy.Rule, bool) {
	if granted.Host == "" || (len(granted.Ports) > 0 && !slices.Contains(granted.Ports, httpsPort)) {
		return policy.Rule{}, false
	}
	rule := policy.Rule{Ports: []int{httpsPort}, Methods: granted.Methods, Paths: granted.Paths, Inject: map[string]string{}}
	switch host, _ := policy.ParseHostPattern(granted.Host); {
	case host.Covers(t.host):
		rule.Host = t.host.String()
	case t.host.Covers(host):
		rule.Host = granted.Host
	default:
		return policy.Rule{}, false
	}
	maps.Copy(rule.Inject, granted.Inject)
	maps.Copy(rule.Inject, t.headers)
	if _, replaced := t.headers["Authorization"]; !replaced {
		rule.BasicAuth = granted.BasicAuth
	}
	return rule, true
}
