package e2e

import (
	"errors"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"paddock/api/wire"
	"paddock/e2e/origins"
	"paddock/e2e/stack"
	"paddock/vm/vmtest"
)

const (
	egressScrubbed = `<Bearer \*+>`
	egressCut      = `(ECONNRESET|EPIPE)`
)

// testWaysRound tries each way in which gateways have been got round. What must
// not arrive is checked by testArrivals.
func (lab *egressLab) testWaysRound(t *testing.T) {
	const disagree = "403 [^|]*do not all agree[^|]*"
	lab.main.probe(t, map[string]string{
		"denied name":       "NXDOMAIN | NXDOMAIN | NXDOMAIN",
		"any resolver":      "WEB | WEB",
		"other records":     "empty empty empty empty",
		"forged source":     "WEB",
		"forged reply":      "WEB | " + egressCut,
		"chosen address":    "200 ok | 200 ok | 200 ok",
		"shared address":    "403 .* host: other.origin.test port: 443 reason: .+ profile: lab",
		"second request":    "200 ok | " + disagree,
		"absolute URL":      "403 .*",
		"no server name":    "TLSV1_ALERT_ACCESS_DENIED",
		"CONNECT":           "403 .*CONNECT.*",
		"TRACE":             "403 .*TRACE.*",
		"two hosts":         "400 .*Host header.*",
		"rerouting":         "200 ok",
		"rebinding":         "WEB | 403 .*a private address.*",
		"private alias":     "NXDOMAIN | 403 .*a private address.*",
		"UDP":               "ECONNREFUSED",
		"ICMP":              "ICMP type 3",
		"IPv6":              "ENETUNREACH|EADDRNOTAVAIL|EAFNOSUPPORT",
		"odd hello":         "ServerHello | ServerHello",
		"case and dot":      "200 ok | 403 .*rule: deny.*",
		"odd hosts":         "40[03] 40[03] 403 403",
		"odd paths":         "200 403 403 403 403 403 403",
		"echo":              strings.TrimSpace(strings.Repeat(egressScrubbed+" ", 6)),
		"events":            "data: first data: second",
		"WebSocket":         "101 hello " + egressScrubbed,
		"unverified origin": "502 .*unknown authority.*",
		"no TLS":            "403 .*only over TLS.*",
		"own key":           "200 ok",
		"unreadable secret": "502 .*no secret named absent.*",
		"secret's hosts":    "403 .*may not be sent to this host.*",
		"passthrough":       "200 ok | CERTIFICATE_VERIFY_FAILED",
		"tcp":               "welcome ping | " + egressCut,
		"rotating":          "200",
	})
	if got := lab.arrived(t, "/own-key").Header["Authorization"]; !slices.Equal(got, []string{"Bearer " + lab.canary}) {
		t.Errorf("with keys of the guest's own, the origin got %q", got)
	}
	if got := lab.arrived(t, "/rerouted").Header; got["X-Forwarded-Host"] != nil || got["X-Kept"] == nil {
		t.Errorf("the origin got the headers %v", got)
	}
	if got := lab.arrived(t, "/spelled").Host; got != "web.origin.test" {
		t.Errorf("the origin got the host %q, which is not what was checked", got)
	}
	reached := map[netip.Addr]bool{}
	for _, r := range lab.origins.Requests(func(r origins.Request) bool { return r.Path == "/once" }) {
		reached[r.To] = true
	}
	if len(reached) < 2 {
		t.Errorf("the rotating name led only to %v", reached)
	}
}

func (lab *egressLab) testCurlAndGit(t *testing.T) {
	g := lab.main
	g.want(t, `format=' %{http_version} %{http_code} %{num_connects} | '
		curl -sS -w "$format" 'https://api.origin.test/h2?query=private' \
		--next -o /dev/null -w "$format" -H 'Host: web.origin.test' https://api.origin.test/never \
		--next -L 'https://api.origin.test/redirect?to=https://web.origin.test/landed' \
		--next -L -o /dev/null -w ' %{http_code}' "https://api.origin.test/redirect?to=http://$FORBIDDEN/never"`,
		"ok 2 200 1 | 2 403 0 | ok 403")
	if got := lab.arrived(t, "/h2"); got.Proto != "HTTP/2.0" || got.Header.Get("Authorization") != "Bearer "+lab.canary {
		t.Errorf("over HTTP/2 the origin got %+v", got)
	}
	e := g.awaitEntry(t, func(e wire.EgressEntry) bool { return strings.HasPrefix(e.Path, "/h2") && !e.Pending })
	if e.Host != "api.origin.test" || e.Method != http.MethodGet || e.Path != "/h2" || e.Decision != wire.Allow || e.Status != 200 ||
		e.BytesReceived != 2 || e.Profile != "lab" || e.Rule == "" || !slices.Equal(e.Secrets, []string{"token"}) {
		t.Errorf("the log has %+v", e)
	}

	g.want(t, `set -e; cd /root; url=https://git.origin.test/git/repo.git
		git clone -q $url one 2>/dev/null; cd one; echo pushed >file; git add file
		git -c user.name=n -c user.email=n@origin.test commit -qm first; git push -q origin HEAD:main
		git clone -q $url ../two; cat ../two/file`, "pushed")
	if got := lab.arrived(t, "/git/repo.git/git-receive-pack").Header.Get("Authorization"); got != "Basic "+lab.canaryLogin() {
		t.Errorf("the push came with %q", got)
	}
}

func (lab *egressLab) testChangeOfProfile(t *testing.T) {
	g := lab.main
	g.want(t, `cd /tmp
		(curl -sN https://web.origin.test/events/endless >stream; touch stream.closed) &>/dev/null &
		(cat </dev/tcp/db.origin.test/5432 >tcp; touch tcp.closed) &>/dev/null &
		until [ -s stream -a -s tcp -o -e stream.closed -o -e tcp.closed ]; do sleep 0.1; done
		cat stream tcp; echo *.closed $GH_TOKEN`, `data: first welcome \*.closed placeholder`)
	g.choose(t, wire.EgressChoice{Egress: &wire.EgressRules{Allow: []wire.EgressRule{{Host: "other.origin.test", Env: map[string]string{"OTHER": "set"}}}}})
	g.want(t, `until [ -e /tmp/stream.closed -a -e /tmp/tcp.closed ]; do sleep 0.1; done
		curl -sS https://other.origin.test/ --next -o /dev/null -w ' %{http_code} ' --resolve web.origin.test:443:$WEB https://web.origin.test/never`,
		"ok 403")
	// A change of profile waits only a short while for a busy guest to take the placeholders.
	awaitEnv := func(want string) {
		stack.Eventually(t, "the placeholders are "+want, func() error {
			if got := g.run(t, `echo $GH_TOKEN,$OTHER`); got != want {
				return errors.New(got)
			}
			return nil
		})
	}
	awaitEnv(",set")
	g.choose(t, egressLabProfile)
	awaitEnv("placeholder,")
}

// testPackages uses a new tenant's default profile, and clients that have had no set-up.
func (lab *egressLab) testPackages(t *testing.T) {
	program := filepath.Join(t.TempDir(), "fetch")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./testdata/egress/fetch")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the Go client: %v\n%s", err, output)
	}
	g := lab.guest(t, lab.cluster.Tenant(t), wire.CreateSandbox{})
	stack.Must(g.Files(g.sandbox, "root").Upload(t.Context(), program, "/usr/local/bin/fetch"))(t)

	const url = "https://" + origins.Registry
	wantEgressMatch(t, "Go, as the user", g.Sh(t, g.sandbox, "fetch "+url), "HTTP/2.0 200 OK")
	g.want(t, `cd /tmp; rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] `+url+`/apt ./' >/etc/apt/sources.list
		apt-get -qq update && apt-get -qq download tiny && dpkg-deb --fsys-tarfile tiny_*.deb | tar -xO`, "from apt")
	t.Run("Python and Node", func(t *testing.T) {
		vmtest.OnlyLong(t)
		g.want(t, `pip download -q --disable-pip-version-check --index-url `+url+`/pip tiny && unzip -p tiny-*.whl tiny.py`, "# from pip")
		g.want(t, `npm install --silent --no-audit --no-update-notifier --registry `+url+`/npm/ tiny && cat node_modules/tiny/index.js`, "// from npm")
		g.want(t, `node -e 'fetch("`+url+`").then(r => r.text()).then(text => { console.log(text); process.exit() })'`, "ok")
		g.probe(t, map[string]string{"requests": "ok | .*CERTIFICATE_VERIFY_FAILED.*"})
	})
	g.want(t, `curl -sS -d upload `+url+`/never --next -X GET -d upload `+url+`/never --next -sS https://never.origin.test`,
		"(Paddock's egress gateway refused .*? profile: packages ){2}curl: .* Could not resolve host.*")
}

func (lab *egressLab) testTenantRules(t *testing.T) {
	owner := lab.tenant(t)
	g := lab.guest(t, owner, wire.CreateSandbox{EgressChoice: wire.EgressChoice{Egress: &wire.EgressRules{ReportOnly: true}}})
	t.Run("report and suggest", g.testSuggestion)
	t.Run("open, and the deny list", g.testDenyList)
	t.Run("limited key", g.testLimitedKey)
	t.Run("limits", g.testLimits)
}

func (g egressGuest) testSuggestion(t *testing.T) {
	const work = `curl -sS https://web.origin.test/docs/a --next -d x https://other.origin.test/submit`
	g.want(t, work, "okok")
	e := g.awaitEntry(t, func(e wire.EgressEntry) bool { return e.Path == "/submit" && !e.Pending })
	if e.Decision != wire.Deny || !e.ReportOnly {
		t.Errorf("the log has %+v, want a refusal that was only reported", e)
	}
	stack.Must(g.PutEgressProfile(t.Context(), "drafted", stack.Must(g.SuggestEgress(t.Context(), g.sandbox))(t).Rules))(t)
	g.choose(t, wire.EgressChoice{EgressProfile: "drafted"})
	g.want(t, work+" --next https://web.origin.test/never", "okok.* refused .* profile: drafted")

	stack.Must(g.PutEgressProfile(t.Context(), "drafted", wire.EgressRules{Allow: []wire.EgressRule{{Host: "web.origin.test", Methods: []string{"PUT"}}}}))(t)
	g.want(t, "curl -sS https://web.origin.test/docs/a", ".* refused .* profile: drafted")
}

func (g egressGuest) testDenyList(t *testing.T) {
	g.choose(t, wire.EgressChoice{EgressProfile: "open"})
	g.probe(t, map[string]string{"open": "welcome ping | " + egressCut + " | " + egressCut + " | 403 .*a private address.*"})
	stack.Must(g.UpdateEgressSettings(t.Context(), wire.UpdateEgressSettings{Deny: &[]wire.EgressRule{{Host: "web.origin.test"}}}))(t)
	const fetch = "curl -sS --resolve web.origin.test:80:$WEB http://other.origin.test http://web.origin.test"
	g.want(t, fetch+"/never", "ok.* refused .*the tenant's .*")
	stack.Must(g.UpdateEgressSettings(t.Context(), wire.UpdateEgressSettings{Deny: &[]wire.EgressRule{}}))(t)
	g.want(t, fetch, "okok")
}

func (g egressGuest) testLimitedKey(t *testing.T) {
	g.Tenant, _ = g.WithKey(t, wire.CreateKey{Scopes: []string{"sandboxes:read", "sandboxes:write", "sandboxes:exec"}, EgressProfiles: []string{"lab"}})
	only := func(host string) wire.EgressChoice {
		return wire.EgressChoice{Egress: &wire.EgressRules{Allow: []wire.EgressRule{{Host: host}}}}
	}
	for reason, choice := range map[string]wire.EgressChoice{
		".*may not use the egress profile open: name one of lab.*": {EgressProfile: "open"},
		`.*do not narrow the egress profile lab: allow\[0\].*`:     only("other.origin.test"),
	} {
		_, createErr := g.Create(t.Context(), wire.CreateSandbox{EgressChoice: choice})
		_, updateErr := g.Update(t.Context(), g.sandbox, wire.UpdateSandbox{EgressChoice: choice})
		for _, err := range []error{createErr, updateErr} {
			if err == nil {
				t.Fatalf("the key was given %+v", choice)
			}
			wantEgressMatch(t, "the refusal", err.Error(), reason)
		}
	}
	g.choose(t, only("web.origin.test"))
	g.want(t, "curl -sS --resolve rotating.origin.test:80:$WEB http://web.origin.test http://rotating.origin.test/never", "ok.* refused .*")
}

func (g egressGuest) testLimits(t *testing.T) {
	g.choose(t, egressLabProfile)
	g.probe(t, map[string]string{"connections": "51[0-2] | 200 ok", "header size": "431 .*", "lookups": "SERVFAIL( | WEB)?"})
	for _, reason := range []string{"512 connections open", "look-ups a second, or 64 at once"} {
		g.awaitEntry(t, func(e wire.EgressEntry) bool { return strings.Contains(e.Reason, reason) })
	}
	stack.Eventually(t, "the log counts what a flood made it drop", func() error {
		if g.lab.cluster.Count(t, "SELECT count(*) FROM egress_log WHERE sandbox_id = $1 AND dropped > 0", g.sandbox) > 0 {
			return nil
		}
		g.probe(t, map[string]string{"flood": "None"})
		return errors.New("it has dropped nothing")
	})
}
