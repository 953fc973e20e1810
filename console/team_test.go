package console_test

import (
	"encoding/csv"
	"regexp"
	"strings"
	"testing"

	"paddock/tenants/members"
)

func TestInvitations(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	owner, other, third := r.signUp("owner@example.com", "ours"), r.signUp("other@example.com", "theirs"), r.signUp("third@example.com", "thirds")
	admin := owner.invite("admin@example.com", members.Admin)
	offer := func(by *visitor, email string) string {
		by.post(by.team+"/invitations", "email", email, "role", "developer").leads(by.team)
		return r.linkTo(email, "You are invited")
	}
	admin.post(admin.team+"/invitations", "email", "new@example.com", "role", "owner").says(403, "needs the role owner")
	admin.post(admin.team+"/invitations", "email", "new@example.com", "role", "king").says(400, "is not a role")

	replaced, link := offer(owner, other.email), offer(owner, other.email)
	accept := strings.Replace(link, "?", "/accept?", 1)
	other.get(replaced).says(404)
	r.visitor().get(link).says(200, "Sign in to accept")
	r.visitor().post(link, "name", "x", "password", "a thief's password").says(409, "has an account")
	third.post(accept).says(403, "is for other@example.com")
	other.get(link).says(200, "Accept the invitation")
	other.post(accept).leads(owner.team)
	other.get("/console/teams").says(200, "ours developer", "theirs owner")
	other.post(accept).says(404)

	link = offer(owner, "withdrawn@example.com")
	withdraw := "/invitations/" + r.text("SELECT id FROM invitations") + "/withdraw"
	third.post(third.team + withdraw).says(404)
	admin.post(admin.team + withdraw).leads(admin.team)
	r.visitor().get(link).says(404)

	link = offer(admin, "friend@example.com")
	owner.post(admin.memberPath()+"/role", "role", "developer").leads(owner.team)
	r.visitor().get(link).says(404)
	link = offer(owner, "late@example.com")
	r.sql("UPDATE invitations SET expires_at = now()")
	r.visitor().get(link).says(404)
}

func TestAccessEndsWithTheMembership(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	owner, stranger := r.signUp("owner@example.com", "ours"), r.signUp("stranger@example.com", "theirs")
	admin := owner.invite("admin@example.com", members.Admin)
	service, wide, narrow := admin.newKey("service", "keys:write"), admin.newKey("personal", "keys:write"), admin.newKey("personal", "usage:read")

	admin.post(owner.memberPath()+"/remove").says(403, "needs the role owner")
	admin.post(admin.memberPath()+"/role", "role", "owner").says(403, "needs the role owner")
	owner.post(owner.memberPath()+"/role", "role", "admin").says(409, "at least one owner")
	owner.post(owner.team+"/settings/leave").says(409, "at least one owner")
	stranger.post(strings.Replace(admin.memberPath(), owner.team, stranger.team, 1)+"/remove").says(404, "No such member")

	owner.post(admin.memberPath()+"/role", "role", "viewer").leads(owner.team)
	r.useKey(wide).says(401)
	r.useKey(narrow).says(200)
	admin.get(admin.team+"/keys").says(200, "personal key").lacks("service key")
	admin.post(admin.team+"/keys", "name", "k", "scope", "sandboxes:exec").says(403, "cannot grant")
	admin.post(admin.team+"/keys", "name", "k", "scope", "usage:read", "kind", "service").says(403)
	revoke := "/keys/" + r.text("SELECT id FROM api_keys WHERE member_id IS NULL") + "/revoke"
	admin.post(admin.team + revoke).says(404)
	stranger.post(stranger.team + revoke).says(404)

	owner.post(admin.memberPath() + "/remove").leads(owner.team)
	admin.get(admin.team+"/members").says(404, "No such team")
	r.useKey(narrow).says(401)
	r.useKey(service).says(200)
	owner.post(owner.team + revoke).leads(owner.team)
	r.useKey(service).says(401)
}

func TestTheAuditLog(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	owner, stranger := r.signUp("owner@example.com", "ours"), r.signUp("stranger@example.com", "theirs")
	viewer := owner.invite("viewer@example.com", members.Viewer)
	for range 50 {
		viewer.get(viewer.team + "/audit").says(403)
	}
	owner.post(owner.team+"/settings/name", "name", "=1+1").leads(owner.team)

	first := owner.get(owner.team+"/audit").says(200, "tenant.rename =1+1 by owner@example.com", "viewer@example.com GET /audit refused missing_role").lacks("tenant.create")
	owner.get(regexp.MustCompile(`/console[^"]*before=\d+`).FindString(first.body)).says(200, "tenant.create", "First page").lacks("tenant.rename")
	owner.get(owner.team+"/audit?action=member.&outcome=succeeded").says(200, "member.invite", "member.join").lacks("tenant.rename")
	owner.get(owner.team+"/audit?target=none").says(200, "No entry matches")
	stranger.get(stranger.team + "/audit").says(200).lacks("viewer@")

	export := owner.get(owner.team + "/audit/export")
	rows := must(csv.NewReader(strings.NewReader(export.body)).ReadAll())
	if len(rows) != 55 || rows[54][5] != "'=1+1" || export.header.Get("Content-Disposition") != "attachment; filename=audit.csv" {
		t.Errorf("the export has %v, and %d rows that end in %q", export.header, len(rows), rows[len(rows)-1])
	}
	if refused := owner.get(owner.team+"/audit/export?format=pdf").says(400, "must be csv"); refused.header.Get("Content-Disposition") != "" {
		t.Error("an error is sent as a file")
	}
}

func TestFreezingAndClosing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	owner := r.signUp("owner@example.com", "ours")
	key := owner.newKey("service", "usage:read")
	r.sql("UPDATE quotas SET holds = '{frozen}'")
	owner.get(owner.team+"/members").says(403, "is frozen")
	r.useKey(key).says(403, "tenant_frozen")
	r.sql("UPDATE quotas SET holds = '{payment_failed}'")
	owner.get(owner.team+"/members").says(200, "A payment has failed")

	owner.post(owner.team+"/settings/close", "confirm", "our").says(400, "type its name")
	r.useKey(key).says(200)
	owner.post(owner.team+"/settings/close", "confirm", "ours").leads("/console/teams")
	owner.get("/console/teams").says(200, "ours is closed", "You are in no team")
	if page, call := owner.get(owner.team+"/members"), r.useKey(key); page.status == 200 || call.status == 200 {
		t.Errorf("after closing, %s, and %s", page, call)
	}
}
