package console_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"paddock/e2e/browser"
	"paddock/egress/spool"
	"paddock/fleet"
	"paddock/tenants/members"
	"paddock/tenants/usage"
)

// busyTeam is the addresses of what a month of work has left.
type busyTeam struct{ sandbox, denial, template, build, node string }

func (v *visitor) hadBusyMonth() (team busyTeam) {
	random := rand.New(rand.NewPCG(1, 2))
	node, leaving := v.hadNode(-time.Hour, 150_000), v.hadNode(-time.Hour, 31_000)
	v.hadNode(-time.Hour, 212_000)
	v.sql("UPDATE nodes SET lost_at = now() - interval '179 minutes' WHERE id = $1", v.hadNode(3*time.Hour, 0))
	v.sql(`UPDATE nodes SET version = 'v0.2.0', labels = jsonb_build_object('region', CASE id WHEN $1 THEN 'us-east' ELSE 'eu-west' END)`, node)
	team.node = "/console/operator/nodes/" + leaving
	v.post(v.team+"/egress/profiles", "name", "coding-agent", "rules", `allow:
- {host: api.github.com, paths: [/repos/acme/], inject: {Authorization: "Bearer ${secret.github}"}}
- {host: "*.mirror.example.com", methods: [GET, HEAD]}
- {host: db.example.com, ports: [5432], mode: tcp}
deny: [{host: uploads.github.com}]`).leads(v.team)
	v.post(v.team+"/secrets", "name", "warehouse", "value", "a value", "scope", "subject", "owner", "customer-4821", "expires", time.Now().AddDate(0, 1, 0).Format(time.DateOnly)).leads(v.team)
	v.post(v.team+"/secrets", "name", "github", "value", "a value", "scope", "tenant", "hosts", "api.github.com").leads(v.team)
	v.sql("UPDATE secrets SET last_used_at = now() - interval '2 minutes' WHERE name = 'github'")

	v.hadBuild("data-analyst", "succeeded", 70*time.Hour)
	v.hadBuild("coding-agent", "failed", 27*time.Hour)
	team.template, _ = v.hadBuild("coding-agent", "succeeded", 26*time.Hour)
	_, team.build = v.hadBuild("coding-agent", "running", time.Minute)
	v.sql("UPDATE templates SET pool_size = 4, node_id = $2 WHERE id = $1", team.template, node)
	v.buildSaid(team.build, "info", "FROM paddock/base", "[1/3] RUN apt-get install -y ripgrep (cached)", "[2/3] RUN pip install pytest ruff")
	v.buildSaid(team.build, "output", "Collecting pytest", "  Downloading pytest-8.4.1-py3-none-any.whl (365 kB)", "Collecting ruff")

	const egress = `{"profile": "coding-agent"}`
	states := []fleet.State{fleet.Running, fleet.Running, fleet.Suspended, fleet.Running, fleet.Paused, fleet.Running, fleet.Running, fleet.Suspended, fleet.Failed}
	var sandboxes []string
	for n := range 18 {
		labels := map[string]string{"project": []string{"code-review", "evals", "support"}[n%3], "run": fmt.Sprint(4180 - n)}
		sandbox := v.hadSandbox(past{
			state: states[n%len(states)], template: []string{"coding-agent", "code-interpreter-v1", "data-analyst", "coding-agent"}[n%4], labels: labels, egress: egress,
			age: time.Duration(n*n+1) * time.Minute, took: time.Duration(19+random.IntN(14)) * time.Millisecond,
		})
		sandboxes = append(sandboxes, sandbox)
		for day := n % 3; day < time.Now().UTC().Day(); day += 3 {
			millis := int64(2+random.IntN(20+day)) * time.Hour.Milliseconds()
			v.used(sandbox, map[string]string{"project": labels["project"]}, time.Now().AddDate(0, 0, -day), usage.Totals{
				VCPUMillis: millis, CPUUsedMillis: millis / int64(2+n%3), MemoryMiBMillis: millis << 10, StorageKiBSeconds: millis << 15, EgressBytes: millis << 7,
			})
		}
	}

	root := v.hadSandbox(past{state: fleet.Suspended, template: "coding-agent", subject: "customer-4821", egress: egress, age: 7 * time.Hour, labels: map[string]string{"project": "evals", "task": "fix-flaky-test"}})
	v.hadCheckpoint(root, "dependencies-installed", 400*time.Minute)
	attempt := v.hadSandbox(past{parent: root, template: "coding-agent", age: 390 * time.Minute})
	v.hadSandbox(past{parent: root, state: fleet.Deleted, age: 390 * time.Minute})
	v.hadCheckpoint(attempt, "tests-pass", 380*time.Minute)
	v.hadSandbox(past{parent: attempt, state: fleet.Paused, template: "coding-agent", age: 370 * time.Minute})
	v.sql("UPDATE sandboxes SET generation = 2, recovered_from = $2 WHERE id = $1", root, v.hadCheckpoint(root, "before-refactor", 3*time.Hour))

	for n, entry := range []spool.Entry{
		{Kind: spool.DNS, Host: "telemetry.example.net"},
		{Kind: spool.TCP, Host: "db.example.com", Port: 5432, Decision: spool.Allow, BytesSent: 4100, BytesReceived: 2_800_000},
		{Host: "uploads.github.com", Method: "POST", Path: "/repos/acme/app/releases/7/assets", Rule: "deny[0]", Reason: "a deny rule covers this host"},
		{Host: "pypi.mirror.example.com", Method: "GET", Path: "/simple/pytest/", Decision: spool.Allow, Status: 200, BytesReceived: 91_000},
		{Host: "api.github.com", Method: "GET", Path: "/repos/acme/app/pulls/412", Decision: spool.Allow, Status: 200, BytesReceived: 18_200, Secrets: []string{"github"}},
		{Host: "api.github.com", Method: "GET", Path: "/repos/other/lib/issues", Reason: "no rule for this host allows GET on this path"},
	} {
		entry.Profile, entry.Time = "coding-agent", time.Now().Add(time.Duration(n-7)*3*time.Minute)
		team.denial = v.hadTraffic([]string{sandboxes[n], root}[n%2], entry)
	}
	team.sandbox, team.template, team.build = v.team+"/sandboxes/"+root, v.team+"/templates/"+team.template, v.team+"/builds/"+team.build
	return team
}

// The pages that need a guest are visited in e2e.
func TestTourOfThePages(t *testing.T) {
	t.Parallel()
	tab := browser.Start(t).Tab(t)
	r, stripe := withStripe(t)
	v := r.enter("Acme agents", members.Owner)
	r.sql("INSERT INTO operators (email) VALUES ($1)", v.email)
	tab.Open(r.url + must(members.NewOperations(r.db).SignInLink(t.Context(), "", v.email, members.Owner)))
	visit := func(name, path string) {
		tab.Open(r.url + path)
		tab.Inspect(name)
	}
	tab.Click("Python")
	tab.See("from e2b import Sandbox")
	tab.Inspect("guide")
	visit("secrets-empty", v.team+"/secrets")
	visit("billing-free", v.team+"/usage/billing")

	v.subscribe(stripe)
	v.post(v.team+"/usage/billing/cap", "cap", "500").leads(v.team)
	tab.Open(r.url + v.team)
	team := v.hadBusyMonth()
	tab.See("Median create") // with no click
	for name, path := range map[string]string{
		"overview": v.team, "new-sandbox": v.team + "/sandboxes/new", "sandbox-asleep": team.sandbox, "tree": team.sandbox + "/checkpoints", "sandbox-egress": team.sandbox + "/egress",
		"templates": v.team + "/templates", "template": team.template, "new-build": v.team + "/builds/new",
		"egress-log": v.team + "/egress/log", "amendment": team.denial, "billing": v.team + "/usage/billing",
		"tenants": "/console/operator/tenants", "tenant": "/console/operator/tenants/" + v.teamID(),
	} {
		visit(name, path)
	}

	tab.Open(r.url + team.node)
	tab.Click("Drain")
	tab.Follow("Drain node")
	tab.See("It is empty")
	tab.Inspect("node")
	visit("nodes", "/console/operator/nodes")

	visit("usage", v.team+"/usage")
	tab.Wait("two charts", `document.querySelectorAll(".chart canvas").length === 2`)

	visit("secrets", v.team+"/secrets")
	tab.Click("New secret")
	tab.Fill("name", "not a name", "value", "a value")
	tab.Follow("Save secret")
	tab.Wait("the dialog, as it was", `inView("input[name=name]")[0]?.value === "not a name"`)
	tab.Inspect("secret-refused")

	tab.Open(r.url + v.team + "/egress")
	tab.Fill("profile", "coding-agent", "url", "https://api.github.com/repos/acme/app")
	tab.Click("Check")
	tab.See("The gateway sets the header")
	tab.Inspect("egress")
	tab.Follow("coding-agent")
	tab.Inspect("profile")
	tab.Fill("rules", "default: allow", "url", "anything.example.org")
	tab.Click("Check")
	tab.Wait("a verdict on the unsaved rules", `document.querySelector("#verdict").innerText.includes("allowed")`)

	visit("build", team.build)
	build := r.text("SELECT id FROM builds WHERE state = 'running'")
	v.buildSaid(build, "output", "Successfully installed")
	tab.See("Successfully installed")
	r.sql("UPDATE builds SET state = 'succeeded', ended_at = now() WHERE id = $1", build)
	tab.See("Start a sandbox")

	visit("sandboxes", v.team+"/sandboxes")
	tab.See(v.hadSandbox(past{}))
	r.sql("DELETE FROM sign_ins")
	tab.Wait("the way back in", `location.pathname === "/console/sign-in"`)
}
