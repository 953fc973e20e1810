package console_test

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"paddock/console"
	"paddock/egress/spool"
	"paddock/fleet"
	"paddock/fleet/survey"
	"paddock/infra/roles"
	"paddock/tenants/billing/stripetest"
	"paddock/tenants/directory"
	"paddock/tenants/members"
	"paddock/tenants/usage"
)

// find returns the first group of a pattern in a page.
func (r reply) find(pattern string) string {
	r.t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(r.body)
	if found == nil {
		r.t.Fatalf("%s is not in the page: %s", pattern, r)
	}
	return html.UnescapeString(found[1])
}

func (r reply) field(name string) string {
	r.t.Helper()
	return r.find(`(?s)name="` + name + `" value="([^"]*)"`)
}

var listedSandbox = regexp.MustCompile(`>(sb[a-z0-9]{20})</a>`)

// lists checks which sandboxes a page links to, and in which order.
func (r reply) lists(want ...string) reply {
	r.t.Helper()
	var got []string
	for _, found := range listedSandbox.FindAllStringSubmatch(r.body, -1) {
		got = append(got, found[1])
	}
	if r.status != 200 || !slices.Equal(got, want) {
		r.t.Fatalf("want the sandboxes %v, not %v: %s", want, got, r)
	}
	return r
}

func withStripe(t *testing.T) (*rig, *stripetest.Server) {
	stripe := stripetest.New(t, time.Now)
	options := roles.BillingOptions{Key: stripetest.Key, WebhookSecret: stripetest.WebhookSecret, URL: stripe.URL, Grace: time.Hour}
	r := newRig(t, func(o *roles.ServerOptions) { o.Billing = options })
	must(must(roles.OpenBilling(r.db, options)).Setup(t.Context()))
	return r, stripe
}

func (v *visitor) subscribe(stripe *stripetest.Server) {
	v.t.Helper()
	leaving := v.post(v.team+"/usage/billing/checkout", "plan", "pro").says(200)
	stripe.Subscribe(strings.TrimPrefix(leaving.header.Get("Refresh"), "0; url="))
	// The server's own job may hold the account for a moment.
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if strings.Contains(v.get(v.get(v.team+"/usage/billing/back").leads(v.team)).text(), "Manage payment") {
			return
		}
	}
	v.t.Fatal("the subscription never showed")
}

func TestPages(t *testing.T) {
	t.Parallel()
	r, stripe := withStripe(t)
	for name, test := range map[string]func(*visitor){
		"list": testSandboxList, "overview": testOverview, "family": testFamily, "markup": testMarkup, "another team": testAnotherTeam,
		"forms": testFormsKeepWhatWasTyped, "profiles": testProfiles, "denials": testDenials, "hopeless denials": testHopelessDenials,
		"log": testEgressLog, "secrets": testSecrets, "builds": testBuilds, "usage": testUsage, "operator": testOperator, "recovered": testRecovered,
		"billing": func(v *visitor) { testBilling(v, stripe) },
	} {
		t.Run(name, func(t *testing.T) {
			test((&rig{t: t, url: r.url, db: r.db}).enter(name, members.Owner))
		})
	}
}

// enter makes a team, or finds it, and signs a new member in by an operator's link, which costs no password hash.
func (r *rig) enter(team string, role members.Role) *visitor {
	r.t.Helper()
	tenant := must(directory.New(r.db).Ensure(r.t.Context(), team, "")).ID
	v := r.visitor()
	v.email, v.team = fmt.Sprintf("%s@%s.example.com", role, strings.ToLower(strings.ReplaceAll(team, " ", "-"))), "/console/t/"+string(tenant)
	v.get(must(members.NewOperations(r.db).SignInLink(r.t.Context(), tenant, v.email, role))).leads("/console")
	return v
}

func testSandboxList(v *visitor) {
	list := v.team + "/sandboxes"
	v.get(list).says(200, "No sandboxes now")
	gone := v.hadSandbox(past{state: fleet.Deleted, age: 4 * time.Hour})
	asleep := v.hadSandbox(past{state: fleet.Suspended, age: 3 * time.Hour, labels: map[string]string{"task": "a=b, c"}})
	theirs := v.hadSandbox(past{subject: "user 7", age: 2 * time.Hour})
	v.get(list).lists(theirs, asleep)
	v.get(list + "?state=deleted").lists(gone)
	v.get(list + "?subject=user+7").lists(theirs)
	v.get(list + "?label=" + url.QueryEscape("task=a=b, c")).lists(asleep)
	v.get(list + "?id=+" + gone).lists(gone)
	v.get(list+"?state=paused").says(200, "No sandbox matches")
	for query, why := range map[string]string{
		"state=lost": "There is no state", "label=task": "name=value", "id=sb12": "all of a sandbox's ID", "cursor=x": "cursor is not valid", "subject=%00": "ubject", "label=%ff=1": "label",
	} {
		v.get(list+"?"+query).says(400, why, "Filter")
	}

	for range 50 {
		v.hadSandbox(past{subject: "user 7"})
	}
	next := v.get(list + "?subject=user+7").lacks(theirs).find(`href="([^"]*)" rel="next"`)
	v.get(next).lists(theirs).says(200, "First page")

	viewer := v.enter("list", members.Viewer)
	viewer.get(list+"/"+asleep).says(200, "suspended").lacks("/wake").lacks("/terminal").lacks("/secrets")
	v.get(list+"/"+asleep+"/files").says(200, "The sandbox is suspended", "Wake it")
	v.get(list+"/"+gone+"/terminal").says(200, "The sandbox has ended")
	v.get(list+"/"+theirs).says(200, "History") // though nothing answers for its guest
	v.get(list + "/" + asleep + "/version?seen=suspended-1").says(204)
	v.get(list + "/" + asleep + "/version?seen=running-1").says(205)
}

func testOverview(v *visitor) {
	v.get(v.team).says(200, "Run your first sandbox", "PADDOCK_URL="+v.url, "reaches package registries")
	v.get(v.team + "/start/version").says(204)
	v.post(v.team+"/egress/default", "profile", "open").leads(v.team)
	v.get(v.team).says(200).lacks("package registries").lacks("Allow the whole internet")

	for n := 1; n <= 20; n++ {
		v.hadSandbox(past{state: fleet.Deleted, took: time.Duration(n) * 10 * time.Millisecond})
	}
	v.hadSandbox(past{age: 25 * time.Hour, took: time.Minute})
	v.hadSandbox(past{state: fleet.Suspended, took: time.Minute, labels: map[string]string{fleet.BuildLabel: "x"}})
	v.hadSandbox(past{state: fleet.Paused})
	v.get(v.team + "/start/version").says(205)
	v.get(v.team).says(200, "Running 1 1 paused, 0 failed", "Suspended 1", "Median create 100 ms p95 190 ms, of the last 20", "Sandboxes 2 of 50", "Of $10.00 free credit")
}

func testFamily(v *visitor) {
	root := v.hadSandbox(past{state: fleet.Deleted, age: 5 * time.Hour})
	first, second := v.hadSandbox(past{parent: root, age: 4 * time.Hour}), v.hadSandbox(past{parent: root, age: 2 * time.Hour})
	grandchild := v.hadSandbox(past{parent: first, age: time.Hour})
	v.hadSandbox(past{})
	v.hadCheckpoint(root, "between", 3*time.Hour)
	own := v.hadCheckpoint(second, "own", time.Hour)
	tree := func(sandbox string) reply { return v.get(v.team + "/sandboxes/" + sandbox + "/checkpoints") }
	tree(grandchild).lists(root, first, grandchild, second).lacks("Roll back").lacks("larger than this")
	page := tree(second).lists(root, first, grandchild, second).says(200, "Roll back to own?").lacks("Roll back to between")
	page.find(`(?s)(` + grandchild + `</a>.*>between<.*` + second + `</a>)`)
	v.post(v.team+"/sandboxes/"+second+"/checkpoints/delete", "checkpoint", own).leads(v.team)
	tree(second).lacks(own)

	v.sql(`INSERT INTO sandboxes SELECT (jsonb_populate_record(s, jsonb_build_object('id', 'sb' || lpad(n::text, 20, '0'), 'state', 'deleted', 'created_at', now()))).*
		FROM sandboxes s, generate_series(1, $2::int) n WHERE id = $1`, first, survey.MaxRelatives+50)
	if shown := listedSandbox.FindAllString(tree(first).says(200, grandchild, "larger than this").body, -1); len(shown) != survey.MaxRelatives {
		v.t.Errorf("the tree has %d sandboxes", len(shown))
	}
}

func testMarkup(v *visitor) {
	const hostile = `"'><img src=x onerror=alert(1)></textarea></pre>`
	labels := map[string]string{hostile: hostile}
	sandbox := v.hadSandbox(past{state: fleet.Suspended, labels: labels, subject: hostile})
	v.hadCheckpoint(sandbox, hostile, 0)
	v.used(sandbox, labels, time.Now(), usage.Totals{VCPUMillis: 1000})
	denial := v.hadTraffic(sandbox, spool.Entry{Host: hostile, Method: "GET", Path: "/" + hostile, Reason: hostile})
	_, build := v.hadBuild("tools", "failed", 0)
	v.buildSaid(build, "output", hostile)
	v.post(v.team+"/secrets", "name", "token", "value", "secret", "scope", "subject", "owner", hostile).leads(v.team)
	one := v.team + "/sandboxes/" + sandbox
	for _, page := range []string{
		v.team, v.team + "/sandboxes", one, one + "/egress", one + "/checkpoints", v.team + "/egress/log", denial,
		v.team + "/builds/" + build, v.team + "/builds/" + build + "/log", v.team + "/secrets", v.team + "/usage",
		v.team + "/sandboxes/new?template=" + url.QueryEscape(hostile),
	} {
		v.get(page).says(200, hostile).lacks("<img src=x")
	}
	v.post(v.team+"/egress/profiles", "form", "profile", "name", hostile, "rules", hostile).says(400, hostile).lacks("<img src=x")
}

// The table of every route shows that another team's address is shut. This asks for its objects under one's own.
func testAnotherTeam(v *visitor) {
	other := v.enter("the other team", members.Owner)
	sandbox := other.hadSandbox(past{})
	checkpoint := other.hadCheckpoint(sandbox, "foreign", 0)
	template, build := other.hadBuild("foreign", "succeeded", 0)
	denial := other.hadTraffic(sandbox, spool.Entry{Host: "foreign.example.com", Method: "GET", Path: "/"})
	other.used(sandbox, map[string]string{"foreign": "1"}, time.Now(), usage.Totals{VCPUMillis: 1000})
	other.post(other.team+"/egress/profiles", "name", "foreign", "rules", "default: deny").leads(other.team)

	fill := strings.NewReplacer("{team}", v.teamID(), "{sandbox}", sandbox, "{template}", template, "{build}", build, "{profile}", "foreign",
		"{entry}", path.Base(denial), "{process}", "pr"+sandbox[2:], "{port}", "3000")
	tried := 0
	for _, route := range console.Routes() {
		if regexp.MustCompile(`\{(sandbox|template|build|profile)\}`).MatchString(route.Path) && route.Path+route.Method != "/console/t/{team}/egress/profiles/{profile}POST" {
			tried++
			v.do(route.Method, fill.Replace(route.Path)+"?path=/a", "count", "1", "checkpoint", checkpoint, "timeout", "1h", "cols", "80", "rows", "24", "name", "a",
				"file", "/a", "command", "true", "port", "3000", "profile", "open", "size", "1").says(404)
		}
	}
	if tried < 35 {
		v.t.Errorf("only %d routes were tried", tried)
	}
	v.hadSandbox(past{})
	for _, page := range []string{"", "/sandboxes", "/sandboxes?id=" + sandbox, "/templates", "/egress", "/egress/log", "/egress/log?sandbox=" + sandbox, "/usage"} {
		v.get(v.team + page).says(200).lacks("foreign").lacks(sandbox + "</a>")
	}
	v.get(v.team + "/egress/new?sandbox=" + sandbox).says(404)
	other.get(other.team+"/sandboxes/"+sandbox+"/checkpoints").says(200, "running", "foreign")
}

func testFormsKeepWhatWasTyped(v *visitor) {
	create := v.team + "/sandboxes"
	v.post(create, "labels", "\na=1\nb", "env", "KEPT=1").says(400, "Line 3 of labels", "KEPT=1").find(`(>\n\na=1\nb</textarea>)`)
	v.post(create, "vcpus", "two").says(400, "whole number").find(`(value="two")`)
	v.post(create, "vcpus", "9", "profile", "open").says(429, "sandbox_vcpus").find(`(value="open" selected)`)
	v.post(create, "timeout", "30m").says(503, "Create sandbox") // there is no node
	sandbox := v.hadSandbox(past{state: fleet.Suspended})
	v.post(create+"/"+sandbox+"/fork", "form", "fork", "count", "101").says(400, "100").find(`(?s)(Fork this sandbox" data-open.*value="101")`)
	v.post(create+"/"+sandbox+"/pause").says(409, "The sandbox is suspended", "History")
	v.post(v.team+"/builds", "name", "Not a name!", "dockerfile", "FROM paddock/base\r\nRUN kept").says(400, "RUN kept")
}

func testProfiles(v *visitor) {
	const rules = "allow:\n  - host: api.github.com\n    paths: [/repos/]\n    inject: {Authorization: 'Bearer ${secret.github}'}\n"
	profiles, page := v.team+"/egress/profiles", v.team+"/egress/profiles/github"
	v.post(profiles, "name", "github", "rules", "allow:\n  - hots: x").says(400, "hots: x", "allow[0]")
	v.post(profiles, "name", "open", "rules", rules).says(409, "built in")
	v.post(profiles, "name", "github", "rules", strings.ReplaceAll(rules, "\n", "\r\n")).leads(page)
	v.post(profiles, "name", "github", "rules", "default: allow").says(409, "already")

	check := v.team + "/egress/check?profile=github&url="
	v.get(check+"api.github.com/repos/acme").says(200, "allowed", "allow[0]", "Authorization")
	v.get(check+"api.github.com/user").says(200, "denied")
	v.get(check+"ftp://x").says(200, "must start with http")
	v.post(v.team+"/egress/check", "rules", "default: allow", "url", "api.github.com/user").says(200, "allowed")
	v.post(v.team+"/egress/check", "rules", "default: maybe", "url", "api.github.com").says(200, "efault").lacks("badge")

	// What the editor shows can be saved as it is. A second editor who began at the same time is warned once.
	shown := v.get(page)
	seen, text := shown.field("seen"), shown.find(`(?s)<textarea[^>]*>(.*?)</textarea>`)
	v.post(page, "form", "profile", "seen", seen, "rules", text).leads(page)
	v.get(check+"api.github.com/repos/acme").says(200, "allowed", "Authorization")
	warned := v.post(page, "form", "profile", "seen", seen, "rules", "default: allow").says(409, "has changed", "default: allow")
	v.get(check+"api.github.com/user").says(200, "denied")
	v.post(page, "form", "profile", "seen", warned.field("seen"), "rules", "default: allow").leads(page)

	v.post(v.team+"/egress/deny", "form", "deny", "rules", "allow: [{host: kept.example.com}]").says(400, "only deny rules", "kept.example.com")
	v.post(v.team+"/egress/deny", "rules", "deny: [{host: api.github.com}]").leads(v.team)
	v.get(check+"api.github.com/user").says(200, "denied", "tenant_deny[0]")
	v.post(v.team+"/egress/deny", "rules", v.get(v.team+"/egress").find(`(?s)<textarea[^>]*>(.*?api.github.com.*?)</textarea>`)).leads(v.team)
	v.post(v.team+"/egress/deny", "rules", " ").leads(v.team)
	v.get(check+"api.github.com/user").says(200, "allowed")

	v.post(v.team+"/egress/default", "profile", "github").leads(v.team)
	v.post(page+"/delete").says(409, "make another the default")
	v.post(v.team+"/egress/default", "profile", "none").leads(v.team)
	v.post(page + "/delete").leads(v.team)
	v.get(page).says(404)
}

func testDenials(v *visitor) {
	passes := func(method, address, want string) {
		v.t.Helper()
		v.get(v.team+"/egress/check?"+url.Values{"method": {method}, "url": {address}}.Encode()).says(200, want)
	}
	egressOf := func(sandbox string) string {
		return v.text("SELECT egress::text FROM sandboxes WHERE id = $1", sandbox)
	}
	request := spool.Entry{Host: "api.example.com", Method: "POST", Path: "/v1/items"}

	// A built-in profile gets a copy.
	sandbox, sibling := v.hadSandbox(past{state: fleet.Suspended}), v.hadSandbox(past{state: fleet.Suspended})
	denial := v.hadTraffic(sandbox, request)
	shown := v.get(denial).says(200, "A new profile, packages-custom", "+ - host: api.example.com", "+ methods: [POST]", "- /v1/items", "moves from packages to packages-custom")
	v.get(v.team + "/egress/profiles/packages-custom").says(404)
	v.post(denial, "fingerprint", shown.field("fingerprint"), "whole_host", "on").says(409, "nothing was done")
	v.post(denial, "fingerprint", shown.field("fingerprint"), "as_default", "on").leads(v.team + "/egress/profiles/packages-custom")
	passes("POST", "api.example.com/v1/items", "allowed")
	passes("GET", "api.example.com/v1/items", "denied")
	passes("POST", "api.example.com/v2", "denied")
	v.get(denial).says(200, "allows this by now")

	// Another sandbox of the built-in one only moves.
	denial = v.hadTraffic(sibling, request)
	v.post(denial, "fingerprint", v.get(denial).says(200, "moves from").lacks("<ins>").field("fingerprint")).leads(v.team)
	for _, moved := range []string{sandbox, sibling} {
		if got := egressOf(moved); !strings.Contains(got, "packages-custom") {
			v.t.Errorf("a sandbox has %s", got)
		}
	}

	// What was shown is what is done, or nothing is.
	lookup, other := v.hadTraffic(sandbox, spool.Entry{Kind: spool.DNS, Host: "docs.example.com"}), v.hadTraffic(sandbox, spool.Entry{Host: "api.example.com", Method: "GET", Path: "/"})
	stale := v.get(lookup).says(200, "The profile packages-custom", "ports 80 and 443").field("fingerprint")
	v.post(other, "whole_host", "on", "fingerprint", v.get(other+"?whole_host=on").field("fingerprint")).leads(v.team)
	passes("DELETE", "api.example.com/v2", "allowed")
	fresh := v.post(lookup, "fingerprint", stale).says(409, "nothing was done").field("fingerprint")
	passes("GET", "docs.example.com", "denied")
	v.post(lookup, "fingerprint", fresh).leads(v.team)
	passes("GET", "docs.example.com", "allowed")

	denial = v.hadTraffic(sandbox, spool.Entry{Kind: spool.TCP, Host: "203.0.113.9", Port: 5432})
	v.get(denial).says(200, "cidr: 203.0.113.9/32", "ports: [5432]")

	own := v.hadSandbox(past{state: fleet.Suspended, egress: `{"own": {"default": "deny"}}`})
	denial = v.hadTraffic(own, request)
	v.post(denial, "fingerprint", v.get(denial).says(200, "own rules").field("fingerprint")).leads(v.team + "/sandboxes/" + own)
	if got := egressOf(own); !strings.Contains(got, "/v1/items") {
		v.t.Errorf("the sandbox has %s", got)
	}
}

func testHopelessDenials(v *visitor) {
	sandbox := v.hadSandbox(past{})
	v.post(v.team+"/egress/deny", "rules", "deny: [{host: banned.example.com}]").leads(v.team)
	for why, denial := range map[string]string{
		"tenant_deny[0] comes first": v.hadTraffic(sandbox, spool.Entry{Kind: spool.DNS, Host: "banned.example.com"}),
		"No profile can allow this":  v.hadTraffic(sandbox, spool.Entry{Kind: spool.TCP, Host: "203.0.113.9", Port: 25, Rule: "platform"}),
		"No rule can name this host": v.hadTraffic(sandbox, spool.Entry{Kind: spool.DNS, Host: "*.com"}),
		"This was allowed":           v.hadTraffic(sandbox, spool.Entry{Kind: spool.DNS, Host: "a.example.com", Decision: spool.Allow}),
		"ended with it":              v.hadTraffic(v.hadSandbox(past{state: fleet.Deleted, egress: "{}"}), spool.Entry{Kind: spool.DNS, Host: "a.example.com"}),
	} {
		v.get(denial).says(200, "There is no rule to add", why)
		v.post(denial, "fingerprint", "").says(409, why)
	}
	v.get(v.team + "/egress").lacks("-custom")
	v.get(v.team + "/egress/log/" + sandbox + "/%00").says(404)
}

func testEgressLog(v *visitor) {
	log := v.team + "/egress/log"
	v.get(log).says(200, "No traffic yet")
	first, second := v.hadSandbox(past{}), v.hadSandbox(past{})
	v.hadTraffic(first, spool.Entry{Host: "denied.example.org", Method: "GET", Path: "/"})
	for n := range 50 {
		v.hadTraffic(second, spool.Entry{Host: "api.example.com", Method: "GET", Path: fmt.Sprintf("/item/%d/", n), Decision: spool.Allow, Status: 200})
	}
	page := v.get(log).lacks("denied.example.org")
	page.find(`(?s)(/item/49/.*/item/0/)`)
	v.get(page.find(`href="([^"]*)" rel="next"`)).lists(first).says(200, "Allow…")
	for _, query := range []string{"decision=deny", "host=*.example.org", "sandbox=" + first} {
		v.get(log + "?" + query).lists(first)
	}
	v.get(log+"?host=a+b").says(400, "Host", "Filter")
	v.get(log+"?sandbox=x").says(400, "all of a sandbox's ID")
	v.enter("log", members.Developer).get(log + "?decision=deny").lists(first).lacks("Allow…")
	v.get(v.team+"/egress/new?sandbox="+second).says(200, "host: api.example.com", "- /item")
}

func testSecrets(v *visitor) {
	const value = "canary-7f3a"
	secrets := v.team + "/secrets"
	v.get(secrets).says(200, "No secrets yet")
	put := func(pairs ...string) reply {
		return v.post(secrets, append(pairs, "form", "secret", "name", "github", "value", value, "scope", "tenant")...).lacks(value)
	}
	put("hosts", "a b/c").says(400).find(`(?s)(data-open.*value="a b/c")`)
	put("owner", "user-1").says(400, "Choose whether")
	put("scope", "subject").says(400, "Say which subject")
	put("expires", "tomorrow").says(400, "YYYY-MM-DD")
	put("hosts", "api.github.com, *.github.com").leads(secrets)
	put().leads(secrets) // a rotation
	put("scope", "subject", "owner", "user-1").leads(secrets)
	v.sql("UPDATE secrets SET last_used_at = now() - interval '3 hours' WHERE tenant_id = $1", v.teamID())
	v.get(secrets).says(200, "api.github.com", "*.github.com", "subject user-1", "3 h ago").lacks(value).find(`(Version 2)`)
	v.post(secrets+"/delete", "name", "github", "scope", "subject", "owner", "user-1").leads(secrets)
	v.get(secrets).says(200, "*.github.com").lacks("user-1")
}

func testBuilds(v *visitor) {
	v.get(v.team+"/templates").says(200, "base", "No builds yet")
	template, _ := v.hadBuild("tools", "succeeded", time.Hour)
	_, build := v.hadBuild("tools", "running", 0)
	page := v.team + "/builds/" + build
	v.buildSaid(build, "output", "\x1b[1;32mfirst\x1b[0m", "10%\r55%\r100%")
	more := v.get(page).says(200, "building", "first", "100%").lacks("55%").lacks("[1;32m").find(`hx-get="([^"]*/log[^"]*)"`)
	v.get(more).says(204)
	v.buildSaid(build, "output", "second")
	more = v.get(more).says(200, "second").lacks("first").find(`hx-get="([^"]*)"`)
	v.post(page + "/cancel").leads(page)
	v.get(page + "/version?seen=building").says(205)
	v.get(more).says(200).lacks("hx-get")

	page = v.team + "/templates/" + template
	v.post(page+"/pool", "form", "pool", "size", "100000").find(`(?s)(data-open.*value="100000")`)
	v.post(page+"/pool", "size", "2").leads(page)
	v.get(page).says(200, "Kept ready 2 VMs", "cancelled", "succeeded")
	v.sql("UPDATE template_tags SET tag = 'v1' WHERE template_id = $1", template)
	v.post(page+"/delete", "confirm", "tool").says(400, "Type the template's name")
	v.post(page+"/delete", "confirm", "tools").leads(v.team + "/templates")
	v.get(page).says(404)

	queued := v.post(v.team+"/builds", "name", "fresh:v2", "dockerfile", "FROM paddock/base\r\nRUN true\r\n").leads(v.team + "/builds/")
	v.get(queued).says(200, "Build of fresh", "v2")
}

func testUsage(v *visitor) {
	v.get(v.team+"/usage").says(200, "Nothing was used", "$0.00")
	// The ranking is by cost: the most CPU time is not the most money.
	busy, chatty, now := v.hadSandbox(past{}), v.hadSandbox(past{}), time.Now()
	v.used(busy, map[string]string{"team": "a", "env": "prod"}, now, usage.Totals{VCPUMillis: 100_000_000, CPUUsedMillis: 25_000_000})
	v.used(chatty, map[string]string{"env": "prod"}, now, usage.Totals{EgressBytes: 300 << 30})
	v.get(v.team+"/usage?period=day").lists(chatty, busy).says(200, "27.78 vCPU-hours $0.0504 a vCPU-hour $1.40", "300 GiB", "$4.40 in all", "25% busy", "env=prod $4.40 team=a $1.40")
	v.get(v.team+"/sandboxes/"+chatty).says(200, "Cost so far $3.00")
}

func testBilling(v *visitor, stripe *stripetest.Server) {
	page := v.team + "/usage/billing"
	v.get("/console/billing").leads(page)
	v.used(v.hadSandbox(past{state: fleet.Deleted}), nil, time.Now(), usage.Totals{EgressBytes: 900 << 30})
	v.get(page).says(200, "$9.00 of the free credit of $10.00 is used", "Subscribe to Pro", "No invoices yet")
	v.enter("billing", members.Viewer).get(page).says(200, "An admin can subscribe").lacks("Save cap")
	v.post(page+"/checkout", "plan", "enterprise").says(400, "ask the operator")
	v.subscribe(stripe)
	v.post(page+"/cap", "form", "cap", "cap", "1,000").says(400, "such as 250").find(`(value="1,000")`)
	v.post(page+"/cap", "cap", "$250").leads(page)
	v.get(page).says(200, "of $250.00").lacks("Subscribe to").find(`(value="250.00")`)
	if to := v.post(page + "/portal").says(200).header.Get("Refresh"); !strings.Contains(to, stripe.URL+"/portal/") {
		v.t.Errorf("the portal is at %q", to)
	}
	stripe.Fail(func(*http.Request) stripetest.Fault { return stripetest.Down })
	defer stripe.Fail(nil)
	v.post(page+"/cap", "cap", "").leads(page)
	v.get(page).says(200, "The invoices cannot be shown", "Spending cap").lacks("$250.00")
}

func testOperator(v *visitor) {
	tenant := v.enter("governed", members.Owner)
	v.sql("INSERT INTO operators (email) VALUES ($1)", v.email)
	node := v.hadNode(time.Hour, 2048)
	template, _ := tenant.hadBuild("pooled", "succeeded", 0)
	tenant.post(tenant.team+"/templates/"+template+"/pool", "size", "1").leads(tenant.team)
	v.get(v.get("/console/operator").leads("/console/operator/nodes")).says(200, "2 GiB of 256 GiB", "governed pooled no node 1").find(`(?s)(` + node + `</a>.*>(silent|lost)<)`)
	governNode(v)

	page := "/console/operator/tenants/" + tenant.teamID()
	v.get("/console/operator/tenants?find=governed").says(200, "governed active Free").lacks(">operator</a>")
	v.get("/console/operator/tenants?find=%00").says(200, "No such tenant")
	v.post(page+"/limits", "form", "limits", "sandboxes", "7", "vcpus", "many").says(400, "must be unlimited").find(`(name="sandboxes" value="7")`)
	v.post(page+"/limits", "sandboxes", "7").leads(page)
	v.post(page+"/plan", "plan", "pro").leads(page)
	tenant.hadSandbox(past{state: fleet.Deleted})
	tenant.get(tenant.team).says(200, "Pro plan", "Sandboxes 0 of 7")
	v.post(page + "/limits").leads(page)
	tenant.get(tenant.team).says(200, "Sandboxes 0 of 500")
	v.post(page + "/freeze").leads(page)
	tenant.get(tenant.team).says(403, "frozen")
	v.get(page).says(200, "frozen", "Thaw")
	v.post(page + "/thaw").leads(page)
	tenant.get(tenant.team).says(200)
}

func governNode(v *visitor) {
	node := v.hadNode(-time.Hour, 0)
	defer v.sql("UPDATE nodes SET seen_at = now() - interval '1 hour' WHERE id = $1", node) // other cases count on there being no live one
	v.sql(`UPDATE nodes SET labels = '{"region": "<i>eu"}', disk_low = true WHERE id = $1`, node)
	page := "/console/operator/nodes/" + node
	v.get("/console/operator/nodes").says(200, node+" region=<i>eu ready disk low", "Ready nodes 1")
	for _, step := range [][3]string{{"cordon", "cordoned", "Uncordon"}, {"drain", "draining", "It is empty"}, {"uncordon", "ready", "Cordon"}} {
		v.post(page + "/" + step[0]).leads(page)
		v.get(page).says(200, "Condition "+step[1], step[2], "region=<i>eu")
	}
	v.post("/console/operator/nodes/nd"+strings.Repeat("0", 20)+"/drain").says(404, "No such node")
}

func testRecovered(v *visitor) {
	sandbox := v.hadSandbox(past{state: fleet.Suspended})
	page := v.team + "/sandboxes/" + sandbox
	v.get(page).says(200, "If its node is lost Recover it, suspended", "Generation 1").lacks("Recovered from")
	checkpoint := v.hadCheckpoint(sandbox, "saved", 0)
	v.sql(`UPDATE sandboxes SET generation = 2, recovered_from = $2, timing = timing || '{"on_node_loss": "resume", "checkpoint_interval": 600000000000}' WHERE id = $1`, sandbox, checkpoint)
	v.get(page).says(200, "Recover it, running", "Generation 2", "Recovered from "+checkpoint, "Every 10 min")
	v.post(v.team+"/sandboxes", "on_node_loss", "panic").says(400, "must be")
	v.post(v.team+"/sandboxes", "checkpoint_interval", "1s").says(400, "at least 5")
}
