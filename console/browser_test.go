package console_test

import (
	"strings"
	"testing"

	"paddock/e2e/browser"
)

func TestInABrowser(t *testing.T) {
	t.Parallel()
	chromium, world := browser.Start(t), newOutside(t)
	r := newRig(t, world.allow)

	owner := chromium.Tab(t)
	owner.Open(r.url)
	owner.Inspect("sign-in")
	owner.Follow("Sign up")
	owner.Inspect("sign-up")
	owner.Fill("email", "owner@example.com")
	owner.Follow("Continue")
	owner.Inspect("mail-sent")
	owner.Open(r.url + r.linkTo("owner@example.com", "Confirm"))
	owner.Fill("name", "Team owner", "password", "aaaaaaaaaaaa", "team", "Research agents")
	owner.Follow("Create account")
	owner.See("too easy to guess")
	owner.Inspect("verify")
	owner.Fill("password", password) // the rest was kept
	owner.Follow("Create account")
	team := owner.URL()
	owner.Open(team + "/members")

	browseKeys(r, owner)
	browseInvitation(r, owner, chromium.Tab(t))
	browseSSO(r, world, owner, chromium.Tab(t))

	owner.Follow("Audit log")
	owner.See("sso.enforce")
	owner.Inspect("audit")
	owner.Open(r.url + "/console/account")
	owner.See("Chrome on Linux")
	owner.Inspect("account")
	owner.Open(team + "/settings")
	owner.Inspect("settings")
	owner.Click("Close team")
	owner.Fill("confirm", "Research agents")
	owner.Inspect("close-team")
	owner.Follow("Close for good")
	owner.See("You are in no team")
	owner.Inspect("teams")
	owner.Open(team + "/nothing")
	owner.Inspect("not-found")

	owner.Open(r.url + "/console/forgot")
	owner.Inspect("forgot")
	owner.Fill("email", "owner@example.com")
	owner.Follow("Send the link")
	owner.Open(r.url + r.linkTo("owner@example.com", "Reset"))
	owner.Inspect("reset")
}

func browseKeys(r *rig, owner *browser.Tab) {
	owner.Follow("API keys")
	owner.Follow("Make a key")
	owner.Fill("name", "agent backend", "days", "90")
	owner.Click("Service")
	owner.Inspect("new-key")
	owner.Follow("Create key")
	owner.Inspect("key-made")
	secret := owner.Text("[data-secret] code")
	r.useKey(secret).says(200)
	owner.Follow("Done")
	owner.Follow("New key")
	owner.Fill("name", "laptop", "subject", "customer-1042")
	owner.Follow("Create key")
	owner.Follow("Done")
	owner.Click("Revoke")
	owner.Follow("Revoke key")
	owner.See("Revoked")
	owner.Inspect("keys")
	if strings.Contains(owner.Text("main"), secret) {
		r.t.Error("a key is shown twice")
	}
}

func browseInvitation(r *rig, owner, guest *browser.Tab) {
	owner.Follow("Members")
	for _, email := range []string{"contractor@example.net", "finance@example.com"} {
		owner.Click("Invite")
		owner.Fill("email", email)
		owner.Follow("Send invitation")
	}
	guest.Open(r.url + r.linkTo("contractor@example.net", "You are invited"))
	guest.Inspect("invitation")
	guest.Fill("name", "Contractor", "password", password)
	guest.Follow("Create account and join")
	guest.Follow("Members")
	guest.See("Team owner")

	owner.Click("Invite")
	owner.Fill("email", "contractor@example.net")
	owner.Follow("Send invitation")
	owner.See("is a member already")
	owner.Inspect("invite")
	owner.Click("Cancel")
	owner.Inspect("members")
}

func browseSSO(r *rig, world *outside, owner, staff *browser.Tab) {
	logIn := func(tab *browser.Tab, login string) {
		tab.Fill("login", login, "password", "any")
		tab.Follow("Sign-in")
		tab.Follow("Continue")
	}
	owner.Follow("Single sign-on")
	issuer := realProvider(r.t, owner.Text(".snippet code"))
	owner.Fill("issuer", issuer, "client_id", clientID, "client_secret", clientSecret, "scopes", "groups")
	owner.Follow("Save provider")
	owner.Follow("Test sign-in")
	logIn(owner, "owner")
	owner.See("staff, engineering")
	owner.Inspect("sso-test")
	owner.Follow("Back to the settings")
	owner.Fill("domain", "example.com")
	owner.Follow("Add domain")
	owner.Follow("Check DNS")
	owner.See("No TXT record")
	owner.Inspect("sso")
	world.records.Store(owner.Text("[data-record-name] code"), owner.Text("[data-record-value] code"))
	owner.Follow("Check DNS")
	owner.Fill("developer", "engineering", "viewer", "staff")
	owner.Follow("Save roles")
	owner.Click("Require single sign-on")
	owner.Follow("Require it")
	owner.See("is now required")
	team := strings.TrimSuffix(owner.URL(), "/sso")

	staff.Open(team + "/settings")
	staff.Follow("Use single sign-on")
	staff.Inspect("sso-sign-in")
	staff.Fill("email", "engineer@example.com")
	staff.Follow("Continue")
	logIn(staff, "engineer")
	staff.See("Your role\ndeveloper")

	staff.Open(strings.Replace(team, "/t/", "/sso/", 1))
	staff.Inspect("sso-team")
	owner.Follow("Settings")
	owner.Follow("Connect")
	owner.Inspect("sso-connect")
	owner.Open(team + "/members")
	owner.See("engineer@example.com")
}
