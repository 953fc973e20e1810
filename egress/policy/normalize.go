package policy

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"paddock/egress/dial"
)

const maxNameBytes = 128 // of a method, a header or a variable

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// managedHeaders are those that frame a message, or that scrubbing depends on.
	managedHeaders = []string{
		"Accept-Encoding", "Connection", "Content-Length", "Expect", "Keep-Alive", "Proxy-Connection",
		"Range", "Sec-Websocket-Extensions", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	}
)

// Normalize checks a profile and returns a copy in its one spelling. A failure
// is a *fault.Error that names the field and the reason.
func Normalize(p Profile) (Profile, error) {
	p.Default = cmp.Or(strings.ToLower(p.Default), DefaultDeny)
	if p.Default != DefaultDeny && p.Default != DefaultAllow {
		return Profile{}, invalid("default", `must be "allow" or "deny"`)
	}
	var err error
	if p.Allow, err = normalizeRules("allow", p.Allow, true); err != nil {
		return Profile{}, err
	}
	if p.Deny, err = NormalizeDeny(p.Deny); err != nil {
		return Profile{}, err
	}
	if len(p.Secrets()) > MaxSecrets {
		return Profile{}, invalid("allow", "refers to more than %d secrets", MaxSecrets)
	}
	if _, err := placeholders(p); err != nil {
		return Profile{}, err
	}
	return p, nil
}

// NormalizeDeny is Normalize for a deny list alone, such as a tenant's.
func NormalizeDeny(rules []Rule) ([]Rule, error) { return normalizeRules("deny", rules, false) }

func normalizeRules(field string, rules []Rule, allow bool) ([]Rule, error) {
	if len(rules) > MaxRules {
		return nil, invalid(field, "has %d rules; the limit is %d", len(rules), MaxRules)
	}
	var out []Rule
	for i, r := range rules {
		r, err := normalizeRule(item(field, i), r, allow)
		if err != nil {
			return nil, err
		}
		out = append(out, r)
	}
	return out, nil
}

func normalizeRule(field string, r Rule, allow bool) (Rule, error) {
	if err := normalizeTarget(field, &r); err != nil {
		return Rule{}, err
	}
	var errs [6]error
	r.Ports, errs[0] = normalizeList(field+".ports", r.Ports, func(port int) (int, error) { return port, checkPort(port, allow) })
	r.Methods, errs[1] = normalizeList(field+".methods", r.Methods, func(m string) (string, error) { return normalizeMethod(m, allow) })
	r.Paths, errs[2] = normalizeList(field+".paths", r.Paths, func(p string) (string, error) { return p, checkPath(p) })
	r.Mode = strings.ToLower(r.Mode)
	errs[3] = checkMode(field, r, allow)
	errs[4] = normalizeInjection(field, &r)
	errs[5] = checkEnv(field+".env", r.Env)
	r.Env = maps.Clone(r.Env)
	return r, cmp.Or(errs[:]...)
}

func normalizeTarget(field string, r *Rule) error {
	if (r.Host == "") == (r.CIDR == "") {
		return invalid(field, `a rule has either a "host" or a "cidr"`)
	}
	if r.CIDR != "" {
		prefix, err := netip.ParsePrefix(r.CIDR)
		if addr, addrErr := netip.ParseAddr(r.CIDR); addrErr == nil {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		switch {
		case err != nil || prefix.Addr().Is4In6():
			return invalid(field+".cidr", `must be an address or a range, such as "203.0.113.0/24"`)
		case prefix != prefix.Masked():
			return invalid(field+".cidr", "write %q for the range, or %q for the one address", prefix.Masked(), prefix.Addr())
		}
		r.CIDR = prefix.String()
		return nil
	}
	pattern, port, err := parseWrittenHost(r.Host)
	if err != nil {
		return invalid(field+".host", "%v", err)
	}
	if port != 0 {
		if len(r.Ports) > 0 && !slices.Equal(r.Ports, []int{int(port)}) {
			return invalid(field+".host", `names port %d, while "ports" says otherwise`, port)
		}
		r.Ports = []int{int(port)}
	}
	r.Host = pattern.String()
	return nil
}

func normalizeList[T comparable](field string, list []T, normalize func(T) (T, error)) ([]T, error) {
	if list != nil && len(list) == 0 {
		return nil, invalid(field, "is empty; list at least one, or leave the field out")
	}
	if len(list) > MaxListItems {
		return nil, invalid(field, "has %d items; the limit is %d", len(list), MaxListItems)
	}
	var out []T
	for i, value := range list {
		value, err := normalize(value)
		if err != nil {
			return nil, invalid(item(field, i), "%v", err)
		}
		if slices.Contains(out, value) {
			return nil, invalid(item(field, i), "%v is listed twice", value)
		}
		out = append(out, value)
	}
	return out, nil
}

func checkPort(port int, allow bool) error {
	switch {
	case port < 1 || port > 65535:
		return errors.New("a port is a number from 1 to 65535")
	case allow && port == 53:
		return errors.New("the gateway itself answers everything on port 53")
	case allow:
		return dial.CheckPort(uint16(port))
	}
	return nil
}

func normalizeMethod(method string, allow bool) (string, error) {
	method = strings.ToUpper(method)
	if !isMethod(method) {
		return "", errors.New(`must be one HTTP method, such as "GET"; leave "methods" out to cover all`)
	}
	if allow && isRefusedMethod(method) {
		return "", errors.New("the gateway always refuses " + method)
	}
	return method, nil
}

func isMethod(method string) bool {
	for i := range len(method) {
		if c := method[i]; (c < 'A' || c > 'Z') && c != '-' && c != '_' {
			return false
		}
	}
	return method != "" && len(method) <= maxNameBytes
}

// isRefusedMethod names the methods that open a tunnel or echo the request.
func isRefusedMethod(method string) bool {
	return method == http.MethodConnect || method == http.MethodTrace || method == "TRACK"
}

func checkPath(text string) error {
	switch {
	case len(text) > MaxValueBytes:
		return errors.New("is too long")
	case strings.Contains(text, "*"):
		return errors.New(`takes no wildcard: a path such as "/repos/acme/" covers everything below it`)
	case strings.ContainsAny(text, "?#"):
		return errors.New("takes no query or fragment")
	}
	_, err := parsePath(text)
	return err
}

func checkMode(field string, r Rule, allow bool) error {
	switch mode := r.mode(); {
	case !allow && (r.Mode != "" || r.injects() || len(r.Env) > 0):
		return invalid(field, `a deny rule takes no "mode", "inject", "basic_auth" or "env"`)
	case !allow && r.CIDR != "" && r.limitsRequests():
		return invalid(field, `a deny rule with a "cidr" takes no "methods" or "paths"`)
	case mode != ModeInspect && mode != ModePassthrough && mode != ModeTCP:
		return invalid(field+".mode", `must be "inspect", "passthrough" or "tcp"`)
	case r.AllPorts && (!allow || r.CIDR == "" || mode != ModeTCP || r.Ports != nil):
		return invalid(field+".all_ports", `is for an allow rule with a "cidr", in mode "tcp", in place of "ports"`)
	case r.CIDR != "" && r.injects():
		return invalid(field, `credentials go only to a "host", whose certificate can be verified`)
	case r.CIDR != "" && mode == ModePassthrough:
		return invalid(field+".mode", `"passthrough" checks a server name, so it needs a "host"`)
	case mode != ModeInspect && (r.limitsRequests() || r.injects()):
		return invalid(field+".mode", `%q does not see requests, so it takes no "methods", "paths", "inject" or "basic_auth"`, mode)
	}
	return nil
}

func normalizeInjection(field string, r *Rule) error {
	if len(r.Inject) > MaxListItems {
		return invalid(field+".inject", "has %d headers; the limit is %d", len(r.Inject), MaxListItems)
	}
	written := r.Inject
	r.Inject = nil
	for _, name := range slices.Sorted(maps.Keys(written)) {
		if !httpguts.ValidHeaderFieldName(name) || len(name) > maxNameBytes {
			return invalid(field+".inject", `each key is a header's name alone, such as "Authorization"`)
		}
		at, canonical := field+".inject."+name, http.CanonicalHeaderKey(name)
		if _, twice := r.Inject[canonical]; twice || canonical == "Authorization" && r.BasicAuth != nil {
			return invalid(at, "the rule sets this header twice")
		}
		if Reroutes(canonical) || slices.Contains(managedHeaders, canonical) {
			return invalid(at, "the gateway manages this header")
		}
		if strings.Trim(written[name], " \t") == "" {
			return invalid(at, `is empty: give the header's value, such as "Bearer ${secret.NAME}"`)
		}
		if err := checkTemplate(at, written[name]); err != nil {
			return err
		}
		if r.Inject == nil {
			r.Inject = map[string]string{}
		}
		r.Inject[canonical] = written[name]
	}
	if r.BasicAuth == nil {
		return nil
	}
	auth := *r.BasicAuth
	r.BasicAuth, field = &auth, field+".basic_auth"
	if auth == (BasicAuth{}) || strings.Contains(auth.Username, ":") {
		return invalid(field, "needs a username without a colon, a password, or both")
	}
	return cmp.Or(checkTemplate(field+".username", auth.Username), checkTemplate(field+".password", auth.Password))
}

func checkTemplate(field, text string) error {
	if len(text) > MaxValueBytes || strings.ContainsAny(text, "\r\n") {
		return invalid(field, "must be one line of at most %d bytes", MaxValueBytes)
	}
	for _, r := range text {
		if r != '\t' && !unicode.IsPrint(r) {
			return invalid(field, "has the invisible character %U: remove it, or type a plain space", r)
		}
	}
	if _, err := parseTemplate(text); err != nil {
		return invalid(field, "%v", err)
	}
	return nil
}

func checkEnv(field string, env map[string]string) error {
	if len(env) > MaxListItems {
		return invalid(field, "has %d variables; the limit is %d", len(env), MaxListItems)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		switch value := env[name]; {
		case !variableName.MatchString(name) || len(name) > maxNameBytes:
			return invalid(field, `each key is a variable's name, such as "GH_TOKEN"`)
		case len(value) > MaxValueBytes || strings.Contains(value, "\x00"):
			return invalid(field+"."+name, "must have at most %d bytes, and no NUL", MaxValueBytes)
		case strings.Contains(value, "${secret.") || strings.Contains(value, "${subject."):
			return invalid(field+"."+name, `a secret never enters a guest: put a placeholder here, and the secret in "inject"`)
		}
	}
	return nil
}

func placeholders(p Profile) (map[string]string, error) {
	env := map[string]string{}
	for i, r := range p.Allow {
		for _, name := range slices.Sorted(maps.Keys(r.Env)) {
			if earlier, ok := env[name]; ok && earlier != r.Env[name] {
				return nil, invalid(item("allow", i)+".env."+name, "an earlier rule gives it another value")
			}
			env[name] = r.Env[name]
		}
	}
	return env, nil
}
