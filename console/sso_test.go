package console_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"paddock/tenants/members"
)

func TestAProvidersAnswerIsChecked(t *testing.T) {
	t.Parallel()
	const email = "user@example.com"
	world := newOutside(t)
	r := newRig(t, world.allow)
	owner, rival := r.signUp("owner@example.com", "ours"), r.signUp("rival@example.net", "theirs")
	ours, theirs := world.setUp(owner, "example.com"), world.setUp(rival, "example.net")

	for _, c := range []struct {
		lie  claims
		want string
	}{
		{claims{"nonce": "another"}, "another sign-in"},
		{claims{"nonce": nil}, "another sign-in"},
		{claims{"aud": "another"}, "not valid"},
		{claims{"aud": []string{clientID, "another"}}, "another client"},
		{claims{"azp": "another"}, "another client"},
		{claims{"iss": theirs.issuer}, "not valid"},
		{claims{"exp": time.Now().Add(-time.Hour).Unix()}, "not valid"},
		{claims{"sub": ""}, "no usable subject"},
		{claims{"email": "nobody"}, "no email address"},
		{claims{"email_verified": false}, "not verified"},
		{claims{"email_verified": "false"}, "not verified"},
		{claims{"email": "user@example.net"}, "not proven that domain"},
		{claims{"email": "user@sub.example.com"}, "not proven that domain"},
	} {
		_, got := ours.signIn(owner, email, c.lie)
		got.says(403, c.want)
	}
	forger := &liar{issuer: ours.issuer, key: theirs.key}
	v, begin := r.visitor(), "/console/sso/"+owner.teamID()
	back := forger.answer(v.post(begin), email, nil)
	for code, forged := range forger.grants.Range {
		ours.grants.Store(code, forged)
	}
	v.get(back).says(403, "not valid")

	for _, c := range []struct{ old, new, want string }{
		{"state=", "state=x", "start again"},
		{"state=", "other=", "start again"},
		{owner.teamID(), rival.teamID(), "start again"},
		{"?", "?iss=https://example.net&", "another issuer"},
		{"?", "?error=access_denied&", "access_denied"},
		{"code=", "code=x", "did not take the code"},
	} {
		v.get(strings.Replace(ours.answer(v.post(begin), email, nil), c.old, c.new, 1)).says(403, c.want)
	}
	back = ours.answer(v.post(begin), email, nil)
	r.visitor().get(back).says(403, "not begun in this browser")
	if joined := r.text("SELECT count(*)::text FROM members WHERE sso_issuer <> ''"); joined != "0" {
		t.Fatalf("%s members joined", joined)
	}
	v.get(back).leads(owner.team)
	v.get(back).says(403, "start again")
	owner.get(owner.team+"/audit").says(200, "sso_nonce", "member.join")
	if strings.Contains(r.log.String(), clientSecret) {
		t.Error("the client's secret is in the log")
	}
}

func TestAProviderSpeaksForOneTeam(t *testing.T) {
	t.Parallel()
	world := newOutside(t)
	r := newRig(t, world.allow)
	owner, rival := r.signUp("owner@example.com", "ours"), r.signUp("rival@example.net", "theirs")
	r.sql("INSERT INTO operators (email) VALUES ($1)", owner.email)
	// The worst case: the rival has proven our domain too.
	ours, theirs := world.setUp(owner, "example.com"), world.setUp(rival, "example.com")
	r.visitor().post("/console/sso", "email", "user@example.com").says(200, "Sign in to ours", "Sign in to theirs")
	r.visitor().post("/console/sso", "email", "user@example.org").says(404, "No team uses")

	impostor, got := theirs.signIn(rival, owner.email, nil)
	got.leads(rival.team)
	impostor.get(owner.team+"/members").says(404, "No such team")
	impostor.get("/console/teams").says(200).lacks(">ours<").lacks("/console/operator")
	impostor.post("/console/account/password", "password", "the impostor's own").says(403, "one team only")
	impostor.post("/console/account/name", "name", "impostor").says(403, "one team only")
	impostor.post("/console/teams", "name", "more").says(403, "one team only")
	impostor.post("/console/sso/"+owner.teamID()+"/connect").says(403, "one team only")
	impostor.post("/console/account/sign-ins/" + r.text("SELECT s.id FROM sign_ins s JOIN people p ON p.id = person_id WHERE email = $1", owner.email) + "/end").says(404)

	// Nor does a team's own provider take over a member by address.
	_, got = ours.signIn(owner, owner.email, nil)
	got.says(409, "is a member with a password")
	_, got = ours.signIn(owner, "user@example.com", nil)
	got.leads(owner.team)
	_, got = ours.signIn(owner, "user@example.com", claims{"sub": "someone else"})
	got.says(409, "Another user of the provider")
	r.signIn(owner.email).get(owner.team + "/members").says(200)
}

func TestRolesFollowGroups(t *testing.T) {
	t.Parallel()
	const email = "user@example.com"
	world := newOutside(t)
	r := newRig(t, world.allow)
	owner := r.signUp("owner@example.com", "ours")
	provider := world.setUp(owner, "example.com")
	as := func(said claims, role string) *visitor {
		t.Helper()
		v, got := provider.signIn(owner, email, said)
		got.leads(owner.team)
		v.get(owner.team+"/settings").says(200, "Your role "+role)
		return v
	}
	owner.post(as(nil, "viewer").memberPath()+"/role", "role", "developer").leads(owner.team)
	user := as(nil, "developer")
	owner.post(user.memberPath()+"/role", "role", "owner").says(409, "needs a password")

	owner.post(owner.team+"/sso/rules", "claim", "teams", "hours", "2", "default_role", "owner").says(400, "cannot make an owner")
	owner.post(owner.team+"/sso/rules", "claim", "teams", "hours", "721").says(400, "from 1 to 720")
	owner.post(owner.team+"/sso/rules", "claim", "teams", "hours", "2", "admin", "Site leads\r\n\r\nops", "viewer", "staff").leads(owner.team)
	key := as(claims{"teams": []string{"staff", "Site leads"}}, "admin").newKey("personal", "keys:write")
	user = as(claims{"teams": "staff", "groups": []string{"ops"}}, "viewer")
	r.useKey(key).says(401)
	_, got := provider.signIn(owner, email, claims{"teams": []string{"guests"}})
	got.says(403, "none of the groups")

	r.sql("UPDATE sso_connections SET issuer_since = now() - interval '1 day'")
	r.sql("UPDATE sign_ins SET created_at = now() - interval '119 minutes'")
	user.get(owner.team + "/members").says(200)
	r.sql("UPDATE sign_ins SET created_at = now() - interval '121 minutes'")
	user.get(owner.team + "/members").leads("/console/sign-in")

	user = as(claims{"teams": "staff"}, "viewer")
	owner.post(user.memberPath() + "/remove").leads(owner.team)
	user.get(owner.team + "/members").leads("/console/sign-in")
	_, got = provider.signIn(owner, email, claims{"teams": "staff"})
	got.says(403, "were removed")
	owner.post(owner.team+"/invitations", "email", email, "role", "viewer").leads(owner.team)
	r.visitor().get(r.linkTo(email, "You are invited")).says(200, "Join with single sign-on")
	user = as(claims{"teams": "staff"}, "viewer")

	owner.post(owner.team + "/sso/remove").leads(owner.team)
	user.get(owner.team + "/members").leads("/console/sign-in")
	owner.post(owner.team+"/sso/provider", "issuer", provider.issuer, "client_id", clientID, "client_secret", clientSecret).leads(owner.team)
	user.get(owner.team + "/members").leads("/console/sign-in")
}

func TestEnforcementLeavesTheOwnerAWayIn(t *testing.T) {
	t.Parallel()
	world := newOutside(t)
	r := newRig(t, world.allow)
	owner := r.signUp("owner@example.com", "ours")
	admin := owner.invite("admin@example.com", members.Admin)
	owner.post(owner.team+"/sso/enforce", "enforced", "on").says(409, "Test the provider")
	provider := world.setUp(owner, "example.com")
	owner.post(owner.team+"/sso/enforce", "enforced", "on").leads(owner.team)
	owner.post(owner.team+"/sso/domains/remove", "domain", "example.com").says(409, "locked out")
	owner.post(owner.team+"/sso/provider", "issuer", provider.issuer, "client_id", "new", "client_secret", "new").says(409, "locked out")

	connect := admin.get(admin.team + "/members").leads("/console/sso/")
	admin.post(admin.team + "/sso/enforce").leads(connect)
	admin.get(connect).says(200, "requires single sign-on")
	admin.get(provider.answer(admin.post(connect), "other@example.com", nil)).says(409, "not your address")
	admin.get(provider.answer(admin.post(connect), admin.email, nil)).leads(admin.team)
	admin.get(admin.team+"/settings").says(200, "Your role admin")
	r.signIn(admin.email).get(admin.team + "/members").leads(connect)

	owner.post(owner.team+"/sso/provider", "issuer", provider.issuer, "client_id", clientID, "client_secret", "mistyped").leads(owner.team)
	_, got := provider.signIn(owner, admin.email, nil)
	got.says(403, "did not take the code")
	r.signIn(owner.email).post(owner.team + "/sso/enforce").leads(owner.team)
	r.signIn(admin.email).get(admin.team + "/members").says(200)
}

func TestSettingUpAProvider(t *testing.T) {
	t.Parallel()
	world := newOutside(t)
	r := newRig(t, world.allow)
	owner, provider := r.signUp("owner@example.com", "ours"), newLiar(t)
	set := func(issuer, secret string) reply {
		return owner.post(owner.team+"/sso/provider", "issuer", issuer, "client_id", clientID, "client_secret", secret)
	}
	endless := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; _, err = w.Write(make([]byte, 1<<16)) { //nolint:revive // until the reader hangs up
		}
	}))
	defer endless.Close()
	set(endless.URL, clientSecret).says(400, "too large").lacks(clientSecret)
	set(strings.Replace(provider.issuer, "https", "http", 1), clientSecret).says(400, "must be an https address")
	set(provider.issuer+"/", clientSecret).says(400, "did not match")
	set(provider.issuer, "").says(400, "Enter the client secret")

	set(provider.issuer+"/.well-known/openid-configuration", "mistyped").leads(owner.team)
	owner.get(provider.answer(owner.post(owner.team+"/sso/test"), owner.email, nil)).says(400, "The test failed", "invalid_grant").lacks("mistyped")
	back := provider.answer(owner.post(owner.team+"/sso/test"), owner.email, nil)
	set(provider.issuer, clientSecret).leads(owner.team)
	owner.get(back).says(403, "changed meanwhile")
	set(newLiar(t).issuer, "").says(400, "Enter the client secret")
	set(provider.issuer, "").leads(owner.team)
	owner.get(owner.team+"/sso").says(200, "Needs a test").lacks(clientSecret)
	if row := r.text("SELECT encode(sealed_secret, 'escape') FROM sso_connections"); strings.Contains(row, clientSecret) {
		t.Error("the database holds the secret in the clear")
	}
	owner.get(provider.answer(owner.post(owner.team+"/sso/test"), owner.email, nil)).says(200, "The test passed", "until the domain")

	owner.post(owner.team+"/sso/domains", "domain", "com").says(400, "Enter a domain")
	owner.post(owner.team+"/sso/domains", "domain", " @Example.COM.").leads(owner.team)
	world.records.Store("_paddock.example.com", "paddock-verification=of-another-team")
	owner.post(owner.team+"/sso/domains/prove", "domain", "example.com").says(409, "No TXT record")
	r.visitor().post("/console/sso/"+owner.teamID()).says(404, "not set up")
}

func TestAnIssuerCannotBeAPrivateAddress(t *testing.T) {
	t.Parallel()
	var reached atomic.Bool
	private := httptest.NewUnstartedServer(nil)
	private.Config.ConnState = func(net.Conn, http.ConnState) { reached.Store(true) }
	private.StartTLS()
	defer private.Close()
	owner := newRig(t).signUp("owner@example.com", "ours")
	owner.post(owner.team+"/sso/provider", "issuer", private.URL, "client_id", clientID, "client_secret", clientSecret).says(400, "could not be read")
	if reached.Load() {
		t.Error("the server connected to its own loopback")
	}
}
