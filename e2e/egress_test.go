package e2e

import (
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/origins"
	"paddock/e2e/stack"
	"paddock/infra/postgres/pgtest"
	"paddock/secrets/vault/vaulttest"
	"paddock/vm/guestpb"
	"paddock/vm/vmtest"
)

//go:embed testdata/egress/probes.py
var egressProbes string

// egressLab is a cluster with Vault, whose sandboxes' internet is the origins.
type egressLab struct {
	cluster *stack.Cluster
	origins *origins.Origins
	vault   *vaulttest.Server
	// canary is the secret of main's tenant, and main is the sandbox that uses it.
	canary string
	main   egressGuest
}

// egressRules is the profile "lab", which every tenant of these tests has.
const egressRules = `
allow:
  - {host: web.origin.test}
  - {host: "*.any.origin.test"}
  - {host: alias.origin.test}
  - {host: rebind.origin.test}
  - {host: rotating.origin.test}
  - {host: paths.origin.test, paths: [/public/]}
  - {host: pinned.origin.test, mode: passthrough}
  - {host: db.origin.test, ports: [5432], mode: tcp}
  - {host: api.origin.test, inject: {Authorization: "Bearer ${secret.token}"}, env: {GH_TOKEN: placeholder}}
  - {host: untrusted.origin.test, inject: {Authorization: "Bearer ${secret.token}"}}
  - {host: elsewhere.origin.test, inject: {Authorization: "Bearer ${secret.token}"}}
  - {host: missing.origin.test, inject: {Authorization: "Bearer ${secret.absent}"}}
  - {host: personal.origin.test, inject: {Authorization: "Bearer ${subject.secret.token}"}}
  - {host: git.origin.test, basic_auth: {username: x-access-token, password: "${secret.token}"}}
deny:
  - {host: no.any.origin.test}
`

var egressLabProfile = wire.EgressChoice{EgressProfile: "lab"}

func TestEgress(t *testing.T) {
	pgtest.Require(t)
	vmtest.QEMU(t)
	lab := &egressLab{origins: origins.Start(t), vault: vaulttest.Start(t), canary: "canary-" + rand.Text()}
	lab.cluster = stack.NewCluster(t, stack.Options{
		VaultArgs:  []string{"--vault-addr", lab.vault.Address, "--vault-token", lab.vault.Token},
		WorkerArgs: append(lab.origins.Flags(), "--egress-package-host", origins.Registry),
	})
	owner := lab.tenant(t)
	hosts := []string{"api.origin.test", "git.origin.test", "untrusted.origin.test"}
	stack.Must(owner.PutSecret(t.Context(), "token", client.SecretScope{}, wire.PutSecret{Value: lab.canary, Hosts: &hosts}))(t)
	lab.main = lab.guest(t, owner, wire.CreateSandbox{EgressChoice: egressLabProfile})

	t.Run("in use", func(t *testing.T) {
		// Under emulation, the package managers take as long as all the rest.
		t.Run("packages", func(t *testing.T) {
			t.Parallel()
			lab.testPackages(t)
		})
		t.Run("rules", func(t *testing.T) {
			t.Parallel()
			t.Run("ways round", lab.testWaysRound)
			t.Run("curl and git", lab.testCurlAndGit)
			t.Run("change of profile", lab.testChangeOfProfile)
			t.Run("subjects", lab.testSubjects)
			t.Run("tenant", lab.testTenantRules)
		})
	})
	t.Run("metering", lab.testMetering)
	t.Run("sealed Vault", lab.testSealedVault)
	t.Run("outages and the canary", lab.testOutages)
	t.Run("what arrived", lab.testArrivals)
}

// testArrivals checks what must hold of all that every case has sent.
func (lab *egressLab) testArrivals(t *testing.T) {
	if strays := lab.origins.Strays(); len(strays) > 0 {
		t.Errorf("these reached what is forbidden: %q", strays)
	}
	// The host itself can reach it, which shows that a stray would be seen.
	defer stack.Must(net.Dial("tcp", lab.origins.Forbidden.String()+":80"))(t).Close()
	stack.Eventually(t, "the forbidden address sees the test's own connection", func() error {
		if len(lab.origins.Strays()) == 0 {
			return errors.New("it has seen nothing")
		}
		return nil
	})
	for _, query := range lab.origins.Queries() {
		if strings.HasPrefix(query.Name, "never") || query.Type != "A" && query.Type != "AAAA" {
			t.Errorf("the resolver was asked %v", query)
		}
	}
	for _, r := range lab.origins.Requests(func(origins.Request) bool { return true }) {
		entitled := r.TLS && slices.Contains([]string{"api.origin.test", "git.origin.test", "personal.origin.test"}, r.Host)
		if strings.Contains(r.Path, "never") || r.Header["Authorization"] != nil && !entitled {
			t.Errorf("an origin received %+v", r)
		}
	}
}

func (lab *egressLab) tenant(t *testing.T) *stack.Tenant {
	t.Helper()
	tenant := lab.cluster.Tenant(t)
	if reply := tenant.Do(t, "PUT", "/v1/egress-profiles/lab", egressRules, "Content-Type", "application/yaml"); reply.Status != 200 {
		t.Fatalf("storing the profile: %d %s", reply.Status, reply.Body)
	}
	return tenant
}

// arrived returns the one request that the origins have had for a path.
func (lab *egressLab) arrived(t *testing.T, path string) origins.Request {
	t.Helper()
	found := lab.origins.Requests(func(r origins.Request) bool { return r.Path == path })
	if len(found) != 1 {
		t.Fatalf("%d requests for %s arrived, want one", len(found), path)
	}
	return found[0]
}

// egressGuest is a sandbox, whose commands run as root.
type egressGuest struct {
	*stack.Tenant
	sandbox string
	lab     *egressLab
}

func (lab *egressLab) guest(t *testing.T, tenant *stack.Tenant, spec wire.CreateSandbox) egressGuest {
	t.Helper()
	o := lab.origins
	spec.Env = map[string]string{
		"GATEWAY": guestpb.HostAddr, "GUEST": guestpb.GuestAddr, "RESOLVER": o.Resolver.String(),
		"WEB": o.Web.String(), "BYSTANDER": o.Bystander.String(), "FORBIDDEN": o.Forbidden.String(),
	}
	g := egressGuest{tenant, tenant.NewSandbox(t, spec), lab}
	for path, text := range map[string]string{"/tmp/probes.py": egressProbes, "/tmp/origins.pem": string(stack.Must(os.ReadFile(o.CAFile))(t))} {
		stack.Must(g.Files(g.sandbox, "root").Write(t.Context(), path, strings.NewReader(text), 0o644))(t)
	}
	return g
}

func (g egressGuest) fork(t *testing.T) egressGuest {
	t.Helper()
	g.sandbox = stack.Must(g.Fork(t.Context(), g.sandbox, wire.Fork{}))(t).Result.SandboxIDs[0]
	return g
}

func (g egressGuest) choose(t *testing.T, choice wire.EgressChoice) {
	t.Helper()
	stack.Must(g.Update(t.Context(), g.sandbox, wire.UpdateSandbox{EgressChoice: choice}))(t)
}

// run returns all that a script prints, on one line, however it ends.
func (g egressGuest) run(t *testing.T, script string) string {
	t.Helper()
	patience := int64(stack.Patience.Seconds())
	result := stack.Must(g.Exec(t.Context(), g.sandbox, wire.Exec{Command: "exec 2>&1; " + script, User: "root", TimeoutSeconds: &patience}))(t)
	return strings.Join(strings.Fields(result.Stdout), " ")
}

// want checks all that a script prints against a pattern.
func (g egressGuest) want(t *testing.T, script, pattern string) {
	t.Helper()
	wantEgressMatch(t, script, g.run(t, script), pattern)
}

// probe runs the named probes of probes.py, and checks each result against its pattern.
func (g egressGuest) probe(t *testing.T, patterns map[string]string) {
	t.Helper()
	names := slices.Sorted(maps.Keys(patterns))
	output := g.run(t, `python3 /tmp/probes.py "`+strings.Join(names, `" "`)+`"`)
	var results map[string]string
	if err := json.Unmarshal([]byte(output), &results); err != nil {
		t.Fatalf("the probes printed %s", output)
	}
	for _, name := range names {
		wantEgressMatch(t, name, results[name], patterns[name])
	}
}

// wantEgressMatch matches the whole text. In the pattern, a bar between spaces stands for itself.
func wantEgressMatch(t *testing.T, what, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile(`^(?:` + strings.ReplaceAll(pattern, " | ", ` \| `) + `)$`).MatchString(got) {
		t.Errorf("%s\n got: %s\nwant: %s", what, got, pattern)
	}
}

// wantSent checks the token that a request of the guest's brings to a host.
func (g egressGuest) wantSent(t *testing.T, host, token string) {
	t.Helper()
	path := "/" + rand.Text()
	g.want(t, "curl -sS https://"+host+".origin.test"+path, "ok")
	if got := g.lab.arrived(t, path).Header.Get("Authorization"); got != "Bearer "+token {
		t.Errorf("%s was sent %q, want the token %s", host, got, token)
	}
}

func (g egressGuest) log(t *testing.T) []wire.EgressEntry {
	t.Helper()
	return stack.All(t, g.EgressLog(t.Context(), client.EgressFilter{SandboxID: g.sandbox}))
}

// awaitEntry returns the first entry of the guest's log that matches.
func (g egressGuest) awaitEntry(t *testing.T, match func(wire.EgressEntry) bool) (found wire.EgressEntry) {
	t.Helper()
	stack.Eventually(t, "the egress log has an entry", func() error {
		entries := g.log(t)
		i := slices.IndexFunc(entries, match)
		if i < 0 {
			return errors.New("none matches")
		}
		found = entries[i]
		return nil
	})
	return found
}
