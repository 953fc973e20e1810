package e2b

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"paddock/api/e2b"
	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/tenants"
)

// reach is what a call does under another tenant's key, or a key bound to another subject.
type reach int

const (
	byID    reach = iota // it gets the reply for an object that does not exist
	ownList              // it shows only the caller's objects
	ownName              // another tenant makes an object of its own; the other subject is refused
)

// routeCase is one call of the walk. {name} stands for one of the owner's objects.
type routeCase struct {
	call, body string
	scope      tenants.Scope
	reach      reach
	shared     bool   // it is the tenant's, and every subject may read it unless it is a build
	shows      string // text in the owner's reply
}

// The cases run in this order, so those that remove an object come last.
func routeCases() []routeCase {
	const (
		read, write, secrets, templates = tenants.SandboxesRead, tenants.SandboxesWrite, tenants.SecretsWrite, tenants.TemplatesWrite

		sb      = " /sandboxes/{sandbox}"
		subject = `{"metadata":{"paddock.subject":"ada"}}`
	)
	return []routeCase{
		{call: "GET /v2/sandboxes", scope: read, reach: ownList, shows: "{sandbox}"},
		{call: "GET" + sb, scope: read, shows: "private.test"},
		{call: "GET" + sb + "/metrics", scope: read, shows: "memTotal"},
		{call: "GET" + sb + "/logs", scope: read, shows: "creating"},
		{call: "POST" + sb + "/timeout", body: `{"timeout":3000}`, scope: write},
		{call: "PUT" + sb + "/paused-retention", body: `{"pausedRetentionSeconds":3600}`, scope: write},
		{call: "PUT" + sb + "/network", body: `{}`, scope: write},
		{call: "POST" + sb + "/connect", body: `{"timeout":3600}`, scope: write, shows: "envdAccessToken"},
		{call: "POST /v2/sandboxes/{sandbox}/connect", scope: write, shows: "envdAccessToken"},
		{call: "POST" + sb + "/fork", scope: write, shows: "envdAccessToken"},
		{call: "POST" + sb + "/pause", scope: write},
		{call: "POST" + sb + "/snapshots", scope: write, shows: "snapshotID"},
		{call: "GET /snapshots", scope: read, reach: ownList, shows: "{snapshot}"},
		{call: "GET /snapshots?sandboxID={sandbox}", scope: read, reach: ownList, shows: "{snapshot}"},
		{call: "POST /sandboxes", body: subject, scope: write, reach: ownName},
		{call: "POST /v2/sandboxes", body: `{"templateID":"{snapshot}"}`, scope: write},
		{call: "POST /v2/sandboxes", body: `{"templateID":"{named}"}`, scope: write},

		{call: "POST /secrets", body: `{"name":"new","value":"a value"}`, scope: secrets, reach: ownList, shows: "sec_new"},
		{call: "GET /secrets", scope: secrets, reach: ownList, shows: "{secret}"},
		{call: "GET /secrets/{secret}", scope: secrets, shows: "placeholder"},
		{call: "POST /secrets/{secret}", body: `{"value":"another value"}`, scope: secrets, shows: `"currentVersion":2`},
		{call: "DELETE /secrets/{secret}", scope: secrets},

		{call: "GET /templates", scope: read, reach: ownList, shared: true, shows: "{template}"},
		{call: "GET /v2/templates", scope: read, reach: ownList, shared: true, shows: "{template}"},
		{call: "GET /templates/{template}/builds", scope: read, shared: true, shows: "{build}"},
		{call: "GET /v2/templates/{template}", scope: read, shared: true, shows: "defaultBuild"},
		{call: "GET /templates/aliases/{alias}", scope: read, shared: true, shows: "{template}"},
		{call: "GET /templates/{template}/tags", scope: read, shared: true, shows: "default"},
		{call: "GET /templates/{template}/builds/{build}/status", scope: read, shared: true, shows: "waiting"},
		{call: "GET /templates/{template}/files/abc", scope: templates, shows: "token="},
		{call: "POST /v2/templates/{template}/builds/{build}", body: `{"fromTemplate":"base"}`, scope: templates},
		{call: "POST /v3/templates", body: `{"name":"other"}`, scope: templates, reach: ownName, shows: "buildID"},
		{call: "POST /templates/tags", body: `{"target":"{alias}","tags":["walk"]}`, scope: templates, shows: "walk"},
		{call: "DELETE /templates/tags", body: `{"name":"{alias}","tags":["walk"]}`, scope: templates},

		{call: "DELETE /templates/{template}", scope: templates},
		{call: "DELETE /templates/{snapshot}", scope: write},
		{call: "DELETE" + sb, scope: write},
	}
}

type walk struct {
	owner, stranger, sibling *stack.Tenant
	sandbox                  connection
	present, absent, restore *strings.Replacer
}

func (w *world) testTemplatesAndRoutes(t *testing.T) {
	k := &walk{owner: w.newTenant(t, "owner"), stranger: w.newTenant(t, "stranger")}
	k.sibling, _ = k.owner.WithKey(t, wire.CreateKey{Subject: "someone else"})
	w.python(t, newPython, e2bKey(k.owner), "templates.py", "private-template")
	w.python(t, oldPython, e2bKey(k.owner), "templates.py", "private-template") // the same steps, from the cache
	k.makeObjects(t)
	t.Run("tokens", k.testTokens)
	t.Run("repeats and forks", k.testRepeatsAndForks)
	t.Run("uploads", k.testUploads)

	shape := func(call string) string {
		route, _, _ := strings.Cut(call, "?")
		return regexp.MustCompile(`\{\w+\}|abc`).ReplaceAllString(route, "*")
	}
	walked := []string{"PUT /templates/*/files/*"} // by testUploads
	for _, c := range routeCases() {
		walked = append(walked, shape(c.call))
		t.Run(strings.ReplaceAll(c.call, "/", " "), func(t *testing.T) { k.step(t, c) })
	}
	for _, route := range e2b.Routes() {
		if !slices.Contains(walked, shape(route)) {
			t.Errorf("routeCases has no case for %s", route)
		}
	}
	for _, as := range []*stack.Tenant{k.owner, k.stranger} {
		for _, sb := range decode[[]connection](t, as.Do(t, http.MethodGet, "/v2/sandboxes", ""), http.StatusOK) {
			stack.Must(as.Delete(t.Context(), sb.ID))(t)
		}
	}
}

func (k *walk) makeObjects(t *testing.T) {
	post := func(path, body string) stack.Reply { return k.owner.Do(t, http.MethodPost, path, body) }
	k.sandbox = decode[connection](t, post("/v2/sandboxes", `{"timeout":3600,"metadata":{"paddock.subject":"ada"},
		"network":{"allowPublicTraffic":false,"allowOut":["private.test"]}}`), http.StatusCreated)
	snapshot := decode[struct{ SnapshotID string }](t, post("/sandboxes/"+k.sandbox.ID+"/snapshots", `{"name":"private-snapshot"}`), http.StatusCreated)
	build := decode[struct{ TemplateID, BuildID string }](t, post("/v3/templates", `{"name":"private-template"}`), http.StatusAccepted)
	decode[struct{}](t, post("/secrets", `{"name":"private-secret","value":"a value"}`), http.StatusCreated)
	var present, absent, restore []string
	for name, id := range map[string]string{
		"sandbox": k.sandbox.ID, "snapshot": snapshot.SnapshotID, "named": "private-snapshot", "secret": "private-secret",
		"template": build.TemplateID, "alias": "private-template", "build": build.BuildID,
	} {
		unknown := id[:len(id)-6] + "aaaaaa"
		present, absent, restore = append(present, "{"+name+"}", id), append(absent, "{"+name+"}", unknown), append(restore, unknown, id)
	}
	k.present, k.absent, k.restore = strings.NewReplacer(present...), strings.NewReplacer(absent...), strings.NewReplacer(restore...)
}

func send(t *testing.T, as *stack.Tenant, objects *strings.Replacer, call, body string) stack.Reply {
	t.Helper()
	method, path, _ := strings.Cut(objects.Replace(call), " ")
	return as.As("").Do(t, method, path, objects.Replace(body), "X-API-Key", as.APIKey)
}

// witness is what nobody else's call may change.
func (k *walk) witness(t *testing.T) (seen string) {
	for _, path := range []string{"/v2/sandboxes", "/sandboxes/{sandbox}", "/snapshots", "/secrets", "/templates/{template}/tags"} {
		seen += string(send(t, k.owner, k.present, "GET "+path, "").Body)
	}
	return seen
}

func (k *walk) step(t *testing.T, c routeCase) {
	before := k.witness(t)
	for what, key := range map[string]string{"no key": "", "an unknown key": "e2b_" + strings.Repeat("0", 40), "the sandbox's token": k.sandbox.AccessToken} {
		wantFailure(t, what, send(t, k.owner.As(key), k.present, c.call, c.body), http.StatusUnauthorized, "")
	}
	k.asOther(t, c, k.stranger)
	if !c.shared || strings.Contains(c.call, "/builds") {
		k.asOther(t, c, k.sibling)
	}
	var scopes []string
	for _, scope := range tenants.AllScopes() {
		if scope != c.scope && (scope != tenants.TemplatesWrite || !c.shared) {
			scopes = append(scopes, string(scope))
		}
	}
	limited, _ := k.owner.WithKey(t, wire.CreateKey{Scopes: scopes})
	if reply := send(t, limited, k.present, c.call, c.body); !bytes.Contains(reply.Body, []byte("missing_scope")) {
		t.Errorf("a key without %s got %d %s", c.scope, reply.Status, reply.Body)
	}
	k.withBadInput(t, c)
	if after := k.witness(t); after != before {
		t.Errorf("calls that are not the owner's changed\n%s\nto\n%s", before, after)
	}
	if reply := send(t, k.owner, k.present, c.call, c.body); reply.Status >= 300 || !bytes.Contains(reply.Body, []byte(k.present.Replace(c.shows))) {
		t.Errorf("the owner got %d %s", reply.Status, reply.Body)
	}
}

func (k *walk) asOther(t *testing.T, c routeCase, as *stack.Tenant) {
	reply := send(t, as, k.present, c.call, c.body)
	switch {
	case as == k.sibling && (c.reach == ownName || c.shared || c.scope == tenants.TemplatesWrite):
		wantFailure(t, "another subject", reply, http.StatusForbidden, "subject")
	case c.reach == byID:
		wantFailure(t, "another caller", reply, http.StatusNotFound, "")
		if other := send(t, as, k.absent, c.call, c.body); string(reply.Body) != k.restore.Replace(string(other.Body)) {
			t.Errorf("another caller can tell that the object exists:\n%s\n%s", reply.Body, other.Body)
		}
	case reply.Status >= 300, strings.HasPrefix(c.call, "GET") && bytes.Contains(reply.Body, []byte(k.present.Replace(c.shows))):
		t.Errorf("another caller got %d %s", reply.Status, reply.Body)
	}
}

func (k *walk) withBadInput(t *testing.T, c routeCase) {
	route, _, _ := strings.Cut(c.call, "?")
	wantFailure(t, "an unknown parameter", send(t, k.owner, k.present, route+"?surprise=1", c.body), http.StatusBadRequest, "surprise")
	if !strings.HasPrefix(route, "GET") {
		wantFailure(t, "an unknown field", send(t, k.owner, k.present, route, `{"surprise":1}`), http.StatusBadRequest, "surprise")
	}
	for _, placeholder := range regexp.MustCompile(`\{\w+\}`).FindAllString(route, -1) {
		for _, bad := range []string{"a%00b", "%ff", "a%2Fb", strings.Repeat("a", 5000)} {
			reply := send(t, k.owner, k.present, strings.Replace(route, placeholder, bad, 1), c.body)
			if reply.Status != http.StatusNotFound && reply.Status != http.StatusBadRequest {
				t.Errorf("%.20s for %s got %d %s", bad, placeholder, reply.Status, reply.Body)
			}
		}
	}
}

// testTokens checks that a sandbox's tokens open that sandbox only, and only while their key lives.
func (k *walk) testTokens(t *testing.T) {
	maker, key := k.owner.WithKey(t, wire.CreateKey{})
	once := []string{"Idempotency-Key", "once"}
	other := decode[connection](t, maker.Do(t, http.MethodPost, "/v2/sandboxes", `{}`, once...), http.StatusCreated)
	if again := decode[connection](t, maker.Do(t, http.MethodPost, "/v2/sandboxes", `{}`, once...), http.StatusCreated); again != other {
		t.Errorf("a repeated create gave %+v after %+v", again, other)
	}
	opens := func(sandbox, token string) bool {
		reply := k.owner.As("").Do(t, http.MethodGet, "/files?path=/etc/hostname", "", "E2b-Sandbox-Id", sandbox, "E2b-Sandbox-Port", "49983", "X-Access-Token", token)
		return reply.Status == http.StatusOK
	}
	got := fmt.Sprint(opens(other.ID, other.AccessToken), opens(k.sandbox.ID, other.AccessToken), opens(other.ID, other.TrafficToken), opens(other.ID, ""))
	if got != "true false false false" {
		t.Errorf("its token, its token for another sandbox, its traffic token and no token open: %s", got)
	}
	if reply := k.owner.As(other.AccessToken).Do(t, http.MethodGet, "/v1/sandboxes/"+other.ID, ""); reply.Status != http.StatusUnauthorized {
		t.Errorf("the native API answered the token with %d", reply.Status)
	}
	if err := k.owner.RevokeKey(t.Context(), key.ID); err != nil || opens(other.ID, other.AccessToken) {
		t.Errorf("the token outlived its key (%v)", err)
	}
	stack.Must(k.owner.Delete(t.Context(), other.ID))(t)
}

// testRepeatsAndForks checks that a repeated request undoes nothing, and that a fork opens no port.
func (k *walk) testRepeatsAndForks(t *testing.T) {
	ctx, owner := t.Context(), k.owner
	create := func() string {
		const body = `{"timeout":240,"autoPause":true,"autoResume":{"enabled":true}}`
		return decode[connection](t, owner.Do(t, http.MethodPost, "/v2/sandboxes", body, "Idempotency-Key", "create"), http.StatusCreated).ID
	}
	parent := create()
	stack.Must(owner.CreatePreview(ctx, parent, wire.CreatePreview{Port: 8080}))(t)
	fork := func() string {
		reply := owner.Do(t, http.MethodPost, "/sandboxes/"+parent+"/fork", `{"timeout":600}`, "Idempotency-Key", "fork")
		return decode[[]struct{ Sandbox connection }](t, reply, http.StatusCreated)[0].Sandbox.ID
	}
	child := fork()
	if list := string(owner.Do(t, http.MethodGet, "/v1/sandboxes/"+child+"/previews", "").Body); !strings.Contains(list, `"port":8080`) || strings.Contains(list, `"public":true`) {
		t.Errorf("the child's ports are %s", list)
	}
	for _, c := range []struct {
		sandbox string
		repeat  func() string
	}{{child, fork}, {parent, create}} {
		stack.Must(owner.Suspend(ctx, c.sandbox))(t)
		if again := c.repeat(); again != c.sandbox {
			t.Errorf("a repeat gave %q, not %s", again, c.sandbox)
		}
		owner.AwaitState(t, c.sandbox, wire.Suspended)
		stack.Must(owner.Delete(ctx, c.sandbox))(t)
	}
}

// testUploads checks that an upload's URL stores under one hash, for one tenant.
func (k *walk) testUploads(t *testing.T) {
	type offer struct {
		Present bool
		URL     string
	}
	ask := func(as *stack.Tenant, template string) offer {
		return decode[offer](t, send(t, as, k.present, "GET /templates/"+template+"/files/shared-hash", ""), http.StatusCreated)
	}
	put := func(url string) stack.Reply {
		return (&stack.Tenant{URL: url}).Do(t, http.MethodPut, "", strings.Repeat("\x00", 1024)) // an empty tar
	}
	first := ask(k.owner, "{template}")
	wantFailure(t, "another hash", put(strings.Replace(first.URL, "shared-hash", "other", 1)), http.StatusUnauthorized, "another upload")
	wantFailure(t, "another token", put(strings.Split(first.URL, "=")[0]+"="+k.sandbox.AccessToken), http.StatusUnauthorized, "not valid")
	if reply := put(first.URL); reply.Status != http.StatusOK || first.Present || !ask(k.owner, "{template}").Present {
		t.Errorf("an upload got %d %s, or was present before or not after", reply.Status, reply.Body)
	}
	theirs := decode[struct{ TemplateID string }](t, k.stranger.Do(t, http.MethodPost, "/v3/templates", `{"name":"theirs"}`), http.StatusAccepted)
	if ask(k.stranger, theirs.TemplateID).Present {
		t.Error("another tenant has the upload too")
	}
}
