package policy

import (
	"encoding/json"
	"net/netip"
	"net/url"
	stdpath "path"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.yaml.in/yaml/v3"

	"paddock/tenants/fault"
)

const example = `{"default": "deny",
	"allow": [
		{"host": "*.mirror.example.com", "methods": ["GET", "HEAD"]},
		{"host": "api.github.com", "paths": ["\/repos/acme/"], "inject": {"Authorization": "Bearer ${secret.github}"}, "env": {"GH_TOKEN": "x"}},
		{"host": "github.com", "basic_auth": {"username": "x-access-token", "password": "${subject.secret.github}"}},
		{"host": "db.example.com", "ports": [5432], "mode": "tcp"},
		{"cidr": "203.0.113.0/24", "ports": [22]},
		{"host": "pinned.example.com", "mode": "passthrough"}],
	"deny": [{"host": "uploads.github.com"}, {"host": "api.github.com", "paths": ["/repos/acme/vault"]}]}`

func parsed(t testing.TB, text string) Profile {
	t.Helper()
	p, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestBadProfilesNameTheFieldAndTheReason(t *testing.T) {
	rule := func(fields string) string { return `{"allow": [{"host": "a.test"}, {` + fields + `}]}` }
	host := func(fields string) string { return rule(`"host": "b.test", ` + fields) }
	for text, want := range map[string]string{
		"":                                     "profile: is empty",
		"[]":                                   "profile: must be an object",
		"{} {}":                                "profile: has more text",
		"allow:\n- host: *.a.test":             "quote a value",
		"allow: [&a {host: a.test}, *a]":       "allow[1]: YAML aliases",
		"default: allow\ndefault: deny":        "default: is given twice",
		`{"default": "a", "default": "b"}`:     "default: is given twice",
		`{"default": "maybe"}`:                 `default: must be "allow" or "deny"`,
		`{"report_only": "false"}`:             "report_only: must be true or false",
		`{"allow": ["a.test"]}`:                "allow[0]: must be an object",
		`{"deny": [{"host": "a", "mode": 1}]}`: "deny[0]: a deny rule takes no",
		strings.Repeat(" ", MaxProfileBytes+1): "profile: has more than",
		`{"deny": [` + strings.Repeat(`{},`, MaxRules) + `{}]}`: "deny: has 2001 items",

		rule(`"Host": "a.test"`):                       "allow[1].Host: unknown field",
		rule(``):                                       `allow[1]: a rule has either`,
		rule(`"host": "https://a.test/v1"`):            `allow[1].host: write the host name alone`,
		rule(`"host": "https://u:hunter2@a.test"`):     `"basic_auth"`,
		rule(`"host": "10.0.0.1"`):                     `"cidr"`,
		rule(`"host": "0x7f.1"`):                       "cannot end in a number",
		rule(`"host": "*"`):                            `"default"`,
		rule(`"host": "api.*.test"`):                   "a wildcard is a whole first part",
		rule(`"host": "a.test\u0000"`):                 `cannot hold '\x00'`,
		rule(`"host": "a.test:81", "ports": [82]`):     "names port 81",
		rule(`"cidr": "10.1.2.3/8"`):                   `write "10.0.0.0/8"`,
		rule(`"cidr": "1.2.3.4", "inject": {"A": ""}`): "credentials go only to",
		host(`"ports": [443, 25]`):                     "allow[1].ports[1]: the platform denies port 25",
		host(`"ports": [65536]`):                       "allow[1].ports[0]: a port is",
		host(`"ports": [1.5]`):                         "whole number",
		host(`"methods": []`):                          "allow[1].methods: is empty",
		host(`"methods": ["get", "GET"]`):              "methods[1]: GET is listed twice",
		host(`"methods": ["CONNECT"]`):                 "always refuses",
		host(`"paths": ["/a/*"]`):                      "paths[0]: takes no wildcard",
		host(`"paths": ["/a/../b"]`):                   `paths[0]: it has a "."`,
		host(`"paths": ["a"]`):                         `does not start with "/"`,
		host(`"mode": "tcp", "paths": ["/a"]`):         "allow[1].mode: \"tcp\" does not see requests",
		host(`"inject": {"Host": "x"}`):                "inject.Host: the gateway manages",
		host(`"inject": {"a": "1", "A": "2"}`):         "sets this header twice",
		host(`"inject": {"A": "hunter2\r\nB: 2"}`):     "inject.A: must be one line",
		host(`"inject": {"A": "${secrets.x}"}`):        "a reference is",
		host(`"env": {"T": "${secret.x}"}`):            "a secret never enters a guest",
		host(`"basic_auth": {"user": "x"}`):            "basic_auth.user: unknown field",
	} {
		_, err := Parse([]byte(text))
		if !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.80s: got %v, want %q", text, err, want)
		}
	}
}

func TestProfilesAsPeopleWriteThem(t *testing.T) {
	got := parsed(t, "\xef\xbb\xbf# mine\r\nreport_only: true\r\ndeny:\r\nallow:\r\n  - host: HTTPS://API.Example.com.:8443/\r\n    methods: [get]\r\n"+
		"    inject:\r\n      x-api-key: ${secret.k}\r\n  - host: '*.Bücher。example'\r\n  - cidr: 203.0.113.7\r\n")
	want := Profile{Default: "deny", ReportOnly: true, Allow: []Rule{
		{Host: "api.example.com", Ports: []int{8443}, Methods: []string{"GET"}, Inject: map[string]string{"X-Api-Key": "${secret.k}"}},
		{Host: "*.xn--bcher-kva.example"}, {CIDR: "203.0.113.7/32"},
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	asYAML, _ := yaml.Marshal(parsed(t, example))
	if diff := cmp.Diff(parsed(t, example), parsed(t, string(asYAML))); diff != "" {
		t.Error(diff)
	}
}

func TestHostPatterns(t *testing.T) {
	pattern, err := ParseHostPattern("*.Example.com")
	if err != nil {
		t.Fatal(err)
	}
	for host, want := range map[string]bool{
		"a.example.com": true, "A.b.example.com.": true, "example.com": false, "aexample.com": false,
		".example.com": false, "a.example.com..": false, "a\x00.example.com": false, "*.example.com": false,
	} {
		if pattern.Match(host) != want || (HostPattern{}).Match(host) {
			t.Errorf("%q: want %v", host, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(example)
	f.Add("allow:\n- host: a.test\n  ports: [1]\n")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse([]byte(text))
		if err != nil {
			if !fault.Is(err, fault.Invalid) {
				t.Fatal(err)
			}
			return
		}
		stored, _ := json.Marshal(p)
		if diff := cmp.Diff(p, parsed(t, string(stored)), cmpopts.EquateEmpty()); diff != "" {
			t.Fatal(diff)
		}
		compiled(t, p)
	})
}

func FuzzParseHost(f *testing.F) {
	for _, seed := range []string{"API.test.", "a..b", "0x7f.1", "1.2.3.4", "a。b", "a\x00", "*.bücher.de:80"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if pattern, err := ParseHostPattern(text); err == nil {
			if again, _ := ParseHostPattern(pattern.String()); again != pattern {
				t.Fatalf("%q became %q, then %q", text, pattern, again)
			}
		}
		name, err := ParseHost(text)
		if err != nil {
			return
		}
		u, urlErr := url.Parse("https://" + name + "/")
		_, notAddr := netip.ParseAddr(name)
		if again, _ := ParseHost(name); again != name || urlErr != nil || u.Hostname() != name || notAddr == nil ||
			name != strings.ToLower(strings.TrimSuffix(text, ".")) {
			t.Fatalf("%q became %q", text, name)
		}
	})
}

// FuzzParsePath holds that however often an origin decodes a path, cleaning it changes nothing.
func FuzzParsePath(f *testing.F) {
	for _, seed := range []string{"/", "/a/B/", "/a/%2e%2e/b", "/@s%2fn", "/a/..;/b", "/%252e/", "/a//b", "/%ef%bc%8e", "/a%25"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		p, err := parsePath(raw)
		if err != nil {
			return
		}
		if loose, err := readLoosely(raw); err != nil || loose != p.loose {
			t.Fatalf("the two ways to read %q differ: %q and %q, %v", raw, p.loose, loose, err)
		}
		for text, n := raw, 0; err == nil && n < 5; n++ {
			if clean := stdpath.Clean(text); clean != text && clean+"/" != text || strings.Contains(text, `\`) {
				t.Fatalf("%q was accepted, but can be read as %q", raw, clean)
			}
			text, err = url.PathUnescape(text)
		}
	})
}
