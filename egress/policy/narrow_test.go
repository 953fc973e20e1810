package policy

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"paddock/tenants/fault"
)

func TestNarrows(t *testing.T) {
	const bearer, vault = `"inject": {"Authorization": "Bearer ${secret.github}"}`, `"deny": [{"host": "api.github.com", "paths": ["/repos/acme/vault"]}]`
	for own, want := range map[string]string{
		example: "",
		`{}`:    "",
		`{"allow": [{"host": "*.a.mirror.example.com", "methods": ["GET"], "ports": [443]}]}`:    "",
		`{"allow": [{"host": "api.github.com", "paths": ["/repos/acme/web"], ` + bearer + `}]}`:  "",
		`{"allow": [{"host": "api.github.com", "paths": ["/repos/acme"]}], ` + vault + `}`:       "",
		`{"allow": [{"cidr": "203.0.113.8/30", "ports": [22]}, {"host": "pinned.example.com"}]}`: "",
		`{"default": "allow"}`:                                                                            "default asks for more",
		`{"report_only": true}`:                                                                           "report_only asks for more",
		`{"allow": [{"host": "a.mirror.example.com"}]}`:                                                   "does not allow every method on a.mirror.example.com:80",
		`{"allow": [{"host": "*.example.com", "methods": ["GET"]}]}`:                                      "does not allow GET on *.example.com:80",
		`{"allow": [{"host": "api.github.com", "paths": ["/repos/acme"]}]}`:                               "deny[1] refuses part of it",
		`{"allow": [{"host": "a.mirror.example.com", "methods": ["GET"], ` + bearer + `}]}`:               "does not inject the same",
		`{"allow": [{"host": "github.com", "basic_auth": {"username": "a", "password": "${secret.b}"}}]}`: "does not inject the same",
		`{"allow": [{"host": "github.com", "mode": "passthrough"}]}`:                                      `has mode "inspect"`,
		`{"allow": [{"cidr": "203.0.112.0/23", "ports": [22]}]}`:                                          "does not allow",
	} {
		err := Narrows(parsed(t, own), parsed(t, example))
		if want == "" && err != nil || want != "" && (!fault.Is(err, fault.Forbidden) || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", own, err, want)
		}
	}
	if Narrows(parsed(t, `{"allow": [{"host": "a.test"}]}`), parsed(t, `{"default": "allow", "deny": [{"cidr": "203.0.113.0/24"}]}`)) == nil {
		t.Error("a denied range, into which any name may resolve, was dropped")
	}
}

func drawRule(t *rapid.T, deny bool) Rule {
	r := Rule{
		Host:  rapid.SampledFrom([]string{"a.test", "*.test", "*.a.test", "b.a.test"}).Draw(t, "host"),
		Ports: rapid.SampledFrom([][]int{nil, {443}, {443, 8443}}).Draw(t, "ports"),
	}
	if !deny {
		r.Mode = rapid.SampledFrom([]string{"", "", "", ModePassthrough, ModeTCP}).Draw(t, "mode")
	}
	if r.Mode == "" {
		r.Methods = rapid.SampledFrom([][]string{nil, {"GET"}, {"POST"}, {"GET", "POST"}}).Draw(t, "methods")
		r.Paths = rapid.SampledFrom([][]string{nil, {"/"}, {"/x"}, {"/X"}, {"/x/y"}, {"/x/y", "/z"}}).Draw(t, "paths")
	}
	if r.Mode == "" && !deny {
		r.Inject = rapid.SampledFrom([]map[string]string{nil, {"A": "${secret.a}"}, {"A": "${secret.b}"}}).Draw(t, "inject")
	}
	return r
}

// drawProfile mostly takes rules from another profile, so that the two are often close.
func drawProfile(t *rapid.T, from Profile) Profile {
	list := func(from []Rule, deny bool, most int) (rules []Rule) {
		for range rapid.IntRange(0, most).Draw(t, "count") {
			if len(from) > 0 && rapid.IntRange(0, 2).Draw(t, "fresh") < 2 {
				rules = append(rules, rapid.SampledFrom(from).Draw(t, "rule"))
			} else {
				rules = append(rules, drawRule(t, deny))
			}
		}
		return rules
	}
	return Profile{
		Default: rapid.SampledFrom([]string{DefaultDeny, DefaultDeny, DefaultAllow}).Draw(t, "default"),
		Allow:   list(from.Allow, false, 4), Deny: list(from.Deny, true, 2),
	}
}

func TestNarrowRulesNeverGetMore(t *testing.T) {
	text := func(p Profile) string { data, _ := json.Marshal(p); return string(data) }
	rapid.Check(t, func(rt *rapid.T) {
		parent := drawProfile(rt, Profile{})
		if err := Narrows(parent, parent); err != nil {
			rt.Fatalf("%+v does not narrow itself: %v", text(parent), err)
		}
		own := drawProfile(rt, parent)
		if Narrows(own, parent) != nil {
			return
		}
		o, p := compiled(t, own), compiled(t, parent)
		for _, name := range []string{"a.test", "b.a.test", "c.a.test", "c.test", "other"} {
			for _, port := range []uint16{80, 443, 8443, 9} {
				if what := getsMore(o, p, Target{Name: name, Port: port}); what != "" {
					rt.Fatalf("%+v gets more than %+v at %s:%d: %s", text(own), text(parent), name, port, what)
				}
			}
		}
	})
}

func getsMore(o, p *Policy, t Target) string {
	unopened := func(p *Policy) bool { return p.Connect(t).Allow && p.Connect(t).Mode != ModeInspect }
	switch {
	case o.Lookup(t.Name).Allow && !p.Lookup(t.Name).Allow:
		return "look-up"
	case o.Stream(t).Allow && !p.Stream(t).Allow:
		return "stream"
	case unopened(o) && !unopened(p) && !p.Stream(t).Allow:
		return "unopened"
	}
	for _, method := range []string{"GET", "POST", "PUT", "websocket"} {
		for _, path := range []string{"/", "/x", "/X", "/x/y", "/X/y", "/x/Y", "/z", "/x/../z"} {
			r := Request{Target: t, TLS: true, Method: strings.Replace(method, "websocket", "GET", 1), Path: path, Uploads: method == "websocket"}
			mine, theirs := o.Request(r), p.Request(r)
			if r.Uploads && mine.Inject == nil { // the parent may refuse only because of what it would inject
				r.Uploads, r.Method = false, "POST"
				theirs = p.Request(r)
			}
			if mine.Allow && (!theirs.Allow || !theirs.Inject.Includes(mine.Inject) || mine.Inject != nil && !unopened(o) && unopened(p)) {
				return method + " " + path
			}
		}
	}
	return ""
}
