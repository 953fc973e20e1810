package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func compiled(t testing.TB, p Profile, tenantDeny ...Rule) *Policy {
	t.Helper()
	policy, err := Compile("test", p, tenantDeny)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

// check takes "METHOD URL", and the start of "VERDICT RULE MODE SECRETS REASON".
func check(t *testing.T, p *Policy, cases map[string]string) {
	t.Helper()
	for request, want := range cases {
		method, url, _ := strings.Cut(request, " ")
		d, err := p.Explain(method, url)
		verdict := map[[2]bool]string{{false, false}: "deny", {true, false}: "allow", {true, true}: "report"}[[2]bool{d.Allow, d.ReportOnly}]
		got := strings.Join(strings.Fields(fmt.Sprintln(verdict, d.Rule, d.Mode, d.Inject.Secrets(), d.Reason)), " ")
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", request, got, want)
		}
	}
}

func TestDecisions(t *testing.T) {
	p := compiled(t, parsed(t, example), Rule{Host: "bad.mirror.example.com"}, Rule{CIDR: "203.0.113.128/25"})
	check(t, p, map[string]string{
		"get A.B.mirror.example.com./x//y":                    "allow allow[0] inspect []",
		"GET mirror.example.com":                              "deny default [] no rule allows this host",
		"POST a.mirror.example.com":                           "deny default [] no rule for this host allows POST",
		"GET wss://a.mirror.example.com":                      "deny default [] a WebSocket",
		"GET a.mirror.example.com:8443":                       "deny default [] no rule allows port 8443",
		"GET bad.mirror.example.com":                          "deny tenant_deny[0]",
		"PUT api.github.com/repos/acme":                       "allow allow[1] inspect [${secret.github}]",
		"GET api.github.com/repos/%61cme/a%2Fb?x=/../":        "allow allow[1]",
		"GET http://api.github.com/repos/acme":                "deny allow[1] [] the rule injects credentials",
		"GET api.github.com/repos/acme2":                      "deny default",
		"GET api.github.com/repos/ACME":                       "deny default",
		"GET api.github.com/repos/acme/Vault;v=1/x":           "deny deny[1]",
		"GET api.github.com/repos/acme/vault%2Fx":             "deny deny[1]",
		"GET api.github.com/repos/acme/%2576ault.":            "deny deny[1]",
		"GET api.github.com/repos/acme/x/%ef%bc%8e%ef%bc%8e/": "deny deny[1] [] denied by the rule for api.github.com; the path cannot be checked",
		"TRACE github.com":                                    "deny platform",
		"GET github.com":                                      "allow allow[2] inspect [${subject.secret.github}]",
		"GET uploads.github.com:9":                            "deny deny[0]",
		" tcp://db.example.com:5432":                          "allow allow[3] tcp",
		" tcp://github.com:443":                               "deny default [] the rule allow[2] covers only HTTP",
		" tcp://203.0.113.127:22":                             "allow allow[4] tcp",
		" tcp://203.0.113.128:22":                             "deny tenant_deny[1]",
		" pinned.example.com":                                 "allow allow[5] passthrough",
		" tcp://db.example.com":                               "url: must start with",
		" http://0x7f.1/":                                     "url: a host name cannot end in a number",
	})
	for name, want := range map[string]bool{"db.example.com": true, "api.github.com": true, "uploads.github.com": false, "example.com": false} {
		if p.Lookup(name).Allow != want {
			t.Errorf("look-up of %s: want %v", name, want)
		}
	}
	if p.Address(netip.MustParseAddrPort("[64:ff9b::cb00:7181]:443")).Allow || p.Env()["GH_TOKEN"] != "x" {
		t.Error("an embedded address passed a deny list, or a placeholder is missing")
	}
}

func TestDenyRulesForSomeRequestsForceInspection(t *testing.T) {
	for verdict, profile := range map[string]string{"allow": `{"default": "allow"}`, "report": `{"report_only": true}`} {
		check(t, compiled(t, parsed(t, profile), Rule{Host: "*.a.test", Methods: []string{"POST"}}), map[string]string{
			"GET x.a.test:8443": verdict + " default inspect", "POST x.a.test": "deny tenant_deny[0]", "GET wss://x.a.test": "deny tenant_deny[0]",
			" tcp://x.a.test:22": "deny tenant_deny[0]", "POST b.test:8443": verdict + " default passthrough",
			" tcp://b.test:25": "deny platform", " http://10.0.0.1": "deny platform",
		})
	}
}

func TestPackages(t *testing.T) {
	p, _ := Builtin(Packages, []string{"npm.test", "npm.test", "http://user:pw@apt.test:3142/debian", "203.0.113.4", "not a host"})
	check(t, compiled(t, p), map[string]string{
		"GET npm.test/@types%2fnode": "allow", "HEAD http://apt.test:3142/debian//./pool/g%2b%2b_1%3a2~b.deb": "allow",
		"GET http://203.0.113.4/simple/": "allow", "PUT npm.test/left-pad": "deny", "POST http://203.0.113.4/": "deny",
		" tcp://203.0.113.4:80": "deny", "GET wss://npm.test": "deny",
	})
}

func TestSuggest(t *testing.T) {
	observed := []Observation{
		{"dns", "unused.test", 0, "", ""}, {"tcp", "mail.test", 25, "", ""}, {"http", "bad host", 80, "GET", "/"},
		{"tcp", "db.test", 5432, "", ""}, {"tcp", "203.0.113.1", 22, "", ""}, {"tls", "imap.test", 993, "", ""},
		{"http", "api.test", 443, "POST", "/v1/chat"}, {"http", "api.test", 443, "PUT", "/v1/chat/"}, {"http", "odd.test", 80, "GET", "/a//b"},
	}
	for i := range 20 {
		observed = append(observed, Observation{"http", "api.test", 443, "GET", fmt.Sprint("/v1/files/", i, "/content")})
	}
	want := parsed(t, `{"allow": [{"cidr": "203.0.113.1", "ports": [22]}, {"host": "api.test:443", "methods": ["GET"], "paths": ["/v1/files"]},
		{"host": "api.test:443", "methods": ["POST", "PUT"], "paths": ["/v1/chat"]}, {"host": "db.test:5432", "mode": "tcp"},
		{"host": "imap.test:993", "mode": "passthrough"}, {"host": "odd.test:80", "methods": ["GET"]}]}`)
	if diff := cmp.Diff(want, Suggest(observed)); diff != "" {
		t.Error(diff)
	}
}

func BenchmarkDecision(b *testing.B) {
	for name, rule := range map[string]func(i int) Rule{
		"hosts": func(i int) Rule {
			return Rule{Host: fmt.Sprintf("*.h%04d.example.com", i), Paths: []string{"/repos/0009"}}
		},
		"paths": func(i int) Rule {
			return Rule{Host: "*.h0009.example.com", Paths: []string{fmt.Sprintf("/repos/%04d", i)}}
		},
	} {
		for _, n := range []int{10, 1000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				var profile Profile
				for i := n - 1; i >= 0; i-- {
					profile.Allow = append(profile.Allow, rule(i))
				}
				p := compiled(b, profile)
				r := Request{Target: Target{Name: "api.h0009.example.com", Port: 443}, TLS: true, Method: "GET", Path: "/repos/0009/issues"}
				for b.Loop() {
					if !p.Request(r).Allow {
						b.Fatal("denied")
					}
				}
			})
		}
	}
}
