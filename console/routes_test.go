package console_test

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"paddock/console"
	"paddock/tenants/id"
	"paddock/tenants/members"
)

// The policy, stated apart from the routes, so that a slip in either shows.
var (
	publicRoutes = regexp.MustCompile(`^/console/(sign-in|sign-up|enter|verify|forgot|reset|invitation|sso|sso/\{team\}|sso/\{team\}/callback)$`)
	leastRoles   = []struct {
		routes string
		role   members.Role
	}{
		{`^POST /settings/close`, members.Owner},
		{`^\w+ /(sso|audit)\b|^POST /(members|invitations|settings/name|billing|usage)`, members.Admin},
		{`^POST /(keys|settings/leave|egress/.*(check|test))`, members.Viewer},
		{`^POST /egress`, members.Admin},
		{`^(POST|PUT|PATCH|DELETE) |/(terminal|files|download)\b`, members.Developer},
	}
)

func TestNoRouteAsksForTooLittle(t *testing.T) {
	for _, route := range console.Routes() {
		if route.Public != publicRoutes.MatchString(route.Path) {
			t.Errorf("%s %s: public is %t", route.Method, route.Path, route.Public)
		}
		page, inTeam := strings.CutPrefix(route.Path, "/console/t/{team}")
		for _, rule := range leastRoles {
			if inTeam && regexp.MustCompile(rule.routes).MatchString(route.Method+" "+page) {
				if !route.Least.AtLeast(rule.role) {
					t.Errorf("%s %s is open to a %s", route.Method, route.Path, route.Least)
				}
				break
			}
		}
	}
}

var parameter = regexp.MustCompile(`\{[^}]*\}|\*`)

func (v *visitor) try(route console.Route, team string) reply {
	path := strings.ReplaceAll(route.Path, "{team}", team)
	return v.do(route.Method, parameter.ReplaceAllString(path, string(id.New[id.Sandbox]())))
}

// verdict tells the answers of the console's gate from those of a handler.
func (r reply) verdict() string {
	switch text := r.text(); {
	case strings.HasPrefix(r.header.Get("Location"), "/console/sign-in"):
		return "sign in"
	case r.status == http.StatusForbidden && (strings.Contains(text, "needs the role") || strings.Contains(text, "lacks the scope")):
		return "forbidden"
	case r.status == http.StatusForbidden && strings.Contains(text, "came from another site"):
		return "cross-origin"
	case r.status == http.StatusNotFound && (strings.Contains(text, "No such team") || strings.Contains(text, "No such page")):
		return "hidden"
	case r.status == http.StatusInternalServerError:
		return "broken"
	}
	return "let in"
}

func TestEveryRouteForEveryone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	owner, stranger, operator, nobody := r.signUp("owner@example.com", "ours"), r.signUp("stranger@example.com", "theirs"), r.signUp("operator@example.com", "ops"), r.visitor()
	r.sql("INSERT INTO operators (email) VALUES ($1)", operator.email)
	nobody.email = "nobody"
	roleOf := map[*visitor]members.Role{owner: members.Owner}
	for _, role := range []members.Role{members.Admin, members.Developer, members.Viewer} {
		roleOf[owner.invite(string(role)+"@example.com", role)] = role
	}
	everyone := []*visitor{stranger, operator, nobody}
	for member := range roleOf {
		everyone = append(everyone, member)
	}

	// These two take their visitor's access away, so they come last.
	routes, last := console.Routes(), map[string]int{"/console/t/{team}/settings/leave": 1, "/console/sign-out": 2}
	slices.SortStableFunc(routes, func(a, b console.Route) int { return last[a.Path] - last[b.Path] })
	for _, route := range routes {
		for _, v := range everyone {
			want := "let in"
			switch role, member := roleOf[v]; {
			case route.Public:
			case v == nobody:
				want = "sign in"
			case route.Operator && v != operator, route.Least != "" && !member, strings.HasSuffix(route.Path, "/connect") && !member:
				want = "hidden"
			case !role.AtLeast(route.Least):
				want = "forbidden"
			case route.Path == "/console/sign-out":
				want = "sign in"
			}
			got := v.try(route, owner.teamID())
			if got.verdict() != want {
				t.Errorf("for %s, want %q, but %s", v.email, want, got)
			}
			if want == "hidden" && strings.Contains(got.body, ">ours<") && roleOf[v] == "" {
				t.Errorf("%s tells %s the team's name", got.asked, v.email)
			}
			if policy := got.header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
				t.Errorf("%s has the policy %q", got.asked, policy)
			}
		}
	}
	if refusals := r.text("SELECT count(*)::text FROM audit_log WHERE code = 'missing_role'"); refusals == "0" {
		t.Error("no refusal was audited")
	}
}

func TestAnotherOriginCanChangeNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	owner := r.signUp("owner@example.com", "ours")
	for _, route := range console.Routes() {
		forged := []http.Header{
			{"Sec-Fetch-Site": {"cross-site"}}, {"Sec-Fetch-Site": {"same-site"}, "Origin": {"http://127.0.0.1:1"}},
			{"Origin": {"http://3000-sandbox.localhost"}}, {"Origin": {"null"}},
		}
		if route.Method == http.MethodGet {
			forged = nil
			for _, origin := range [][]string{{"http://127.0.0.1:1"}, {r.url + ".example.com"}, nil} {
				forged = append(forged, http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Key": {"a2V5"}, "Origin": origin})
			}
		}
		for _, owner.header = range forged {
			if got := owner.try(route, owner.teamID()); got.verdict() != "cross-origin" {
				t.Errorf("with %v, %s", owner.header, got)
			}
		}
	}
	owner.header = http.Header{"Origin": {r.url}}
	owner.post(owner.team+"/settings/name", "name", "renamed").leads(owner.team)
	owner.header = http.Header{"Origin": {r.url}, "Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Key": {"a2V5"}}
	owner.get(owner.team+"/settings").says(200, "renamed")
}
