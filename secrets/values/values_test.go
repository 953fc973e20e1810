package values_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/secrets/values"
	"paddock/secrets/vault"
	"paddock/secrets/vault/vaulttest"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

var some = values.NewValue("canary")

func TestTheNarrowestScopeWins(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	ann := values.Holder{Subject: "ann", Template: "base", Sandbox: id.New[id.Sandbox]()}
	bob := values.Holder{Subject: "bob", Template: "ann", Sandbox: id.New[id.Sandbox]()}
	scopes := []values.Scope{{Sandbox: ann.Sandbox, Subject: "ann"}, {Subject: "ann"}, {Template: "base"}, {}}
	for _, scope := range scopes {
		if got := f.put(scope, string(scope.Kind())); got.Scope != scope || got.Version != 1 {
			t.Errorf("Put = %+v", got)
		}
	}
	f.expectGets(bob, "tenant")
	for holder, want := range map[values.Holder]string{ann: "subject", bob: "secret_not_found", {}: "secret_not_found"} {
		if got := f.gets(holder, true); got != want {
			t.Errorf("%+v gets %q as its subject's, want %q", holder, got, want)
		}
	}
	f.expect("another tenant", errOf(f.Resolve(ctx, values.Holder{Tenant: f.newTenant("other").Tenant, Sandbox: ann.Sandbox}, "token", false)), "secret_not_found")
	for _, scope := range scopes {
		f.expectGets(ann, string(scope.Kind()))
		f.exec("UPDATE secrets SET expires_at = now() WHERE scope = $1", scope.Kind())
		f.expectGets(ann, "secret_expired")
		check(f.Delete(ctx, f.admin, "token", scope))
		f.expect("a second Delete", f.Delete(ctx, f.admin, "token", scope), "secret_not_found")
	}
	f.expectGets(ann, "secret_not_found")
}

func TestVersionsHostsAndExpiry(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	holder, soon := values.Holder{Tenant: f.admin.Tenant}, time.Now().Add(values.MaxCache-time.Second).Truncate(time.Second)
	must(f.Put(ctx, f.admin, "token", values.Spec{Value: some, Hosts: []string{"B.test", "a.test", "b.test"}, ExpiresAt: &soon}))
	hosts := []string{"a.test", "b.test"}
	if got := must(f.Resolve(ctx, holder, "token", false)); !slices.Equal(got.Hosts, hosts) || !got.CacheUntil.Equal(soon) || !got.ExpiresAt.Equal(soon) {
		t.Errorf("Resolve = %+v", got)
	}
	if got := f.put(values.Scope{}, "second"); got.Version != 2 || !slices.Equal(got.Hosts, hosts) || got.ExpiresAt != nil {
		t.Errorf("a rotation gave %+v", got)
	}
	f.expectGets(holder, "second")
	if got := must(f.Put(ctx, f.admin, "token", values.Spec{Value: some, Hosts: []string{}})); len(got.Hosts) != 0 {
		t.Errorf("an empty list left %v", got.Hosts)
	}
	f.inTenant(func(tx pgx.Tx) error { return values.NoteUse(ctx, tx, holder, "token", soon) })
	check(f.Delete(ctx, f.admin, "token", values.Scope{}))
	if got := f.text("SELECT revision::text FROM egress_revisions"); got != "4" {
		t.Errorf("three puts, a use and a delete gave the revision %s", got)
	}
}

func TestABoundKeyReachesOnlyItsOwn(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	ann, mine := f.boundTo("ann"), values.Scope{Subject: "ann", Sandbox: id.New[id.Sandbox]()}
	others := map[values.Scope]string{
		{Subject: "bob"}: "wrong_subject", {Template: "base"}: "wrong_subject",
		{Subject: "bob", Sandbox: id.New[id.Sandbox]()}: "sandbox_not_found", {Sandbox: id.New[id.Sandbox]()}: "sandbox_not_found",
	}
	f.put(values.Scope{}, "tenant's")
	for scope, code := range others {
		f.put(scope, "other's")
		f.expect("Put", errOf(f.Put(ctx, ann, "token", values.Spec{Scope: scope, Value: some})), code)
		f.expect("List", errOf(f.List(ctx, ann, scope, tenants.PageRequest{})), code)
		f.expect("Delete", f.Delete(ctx, ann, "token", scope), code)
	}
	f.expect("the tenant's", f.Delete(ctx, ann, "token", values.Scope{}), "secret_not_found")
	must(f.Put(ctx, ann, "token", values.Spec{Value: some}))
	must(f.Put(ctx, ann, "token", values.Spec{Scope: mine, Value: some}))
	f.expectGets(values.Holder{}, "tenant's")
	f.expectGets(values.Holder{Subject: "ann"}, "canary")

	for _, c := range []struct {
		caller tenants.Caller
		scope  values.Scope
		want   int
	}{
		{ann, values.Scope{}, 2}, {ann, mine, 1}, {f.admin, values.Scope{}, 7}, {f.admin, values.Scope{Subject: "ann"}, 2},
		{f.admin, values.Scope{Template: "base"}, 1}, {f.newTenant("other"), values.Scope{}, 0},
	} {
		page := must(f.List(ctx, c.caller, c.scope, tenants.PageRequest{Limit: 4}))
		listed := len(page.Items)
		if page.Next != "" {
			listed += len(must(f.List(ctx, c.caller, c.scope, tenants.PageRequest{Cursor: page.Next})).Items)
		}
		if listed != c.want {
			t.Errorf("%q lists %d in %+v, want %d", c.caller.Subject, listed, c.scope, c.want)
		}
	}
	reader := tenants.Caller{Tenant: f.admin.Tenant, Actor: "reader", Scopes: []tenants.Scope{tenants.SandboxesRead}}
	f.expect("Put", errOf(f.Put(ctx, reader, "token", values.Spec{Value: some})), "missing_scope")
	f.expect("List", errOf(f.List(ctx, reader, values.Scope{}, tenants.PageRequest{})), "missing_scope")
	f.expect("Delete", f.Delete(ctx, reader, "token", values.Scope{}), "missing_scope")
	if events := must(f.config.Audit.List(ctx, ann, audit.Filter{Action: "secret.put"}, 0)).Items; len(events) != len(others)+2 {
		t.Errorf("audited: %+v", events)
	}
}

func TestBadInputIsRefusedAndNoValueIsShown(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	var out bytes.Buffer
	for want, spec := range map[string]values.Spec{
		"value is empty":      {},
		"the limit is 16384":  {Value: values.NewValue(strings.Repeat("canary", 3000))},
		"NUL":                 {Value: values.NewValue("canary\x00")},
		"in the past":         {Value: some, ExpiresAt: new(time.Now())},
		"hosts[1]: no path":   {Value: some, Hosts: []string{"a.test", "a.test/b"}},
		"hosts has 101":       {Value: some, Hosts: make([]string, values.MaxHosts+1)},
		"one scope":           {Value: some, Scope: values.Scope{Template: "base", Subject: "ann"}},
		"not both":            {Value: some, OAuth: &values.OAuth{}},
		"https://":            {OAuth: &values.OAuth{TokenURL: "http://a.test/canary", ClientID: "c", RefreshToken: some}},
		"refresh_token is em": {OAuth: &values.OAuth{TokenURL: "https://a.test", ClientID: "c", ClientSecret: some}},
	} {
		_, err := f.Put(ctx, f.admin, "token", spec)
		if !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		fmt.Fprint(&out, err)
	}
	for _, name := range []string{"", "../canary", "KEY=canary", strings.Repeat("a", values.MaxNameBytes+1)} {
		_, err := f.Put(ctx, f.admin, name, values.Spec{Value: some})
		f.expect(name, err, "invalid_request")
		fmt.Fprint(&out, err)
	}
	if f.swept() != 0 {
		t.Error("a refused value was stored")
	}
	f.put(values.Scope{}, "canary")
	resolved := must(f.Resolve(ctx, values.Holder{Tenant: f.admin.Tenant}, "token", false))
	fmt.Fprintf(&out, "%v %+v %#v %s %+v %s", resolved, resolved, resolved, resolved.Value, struct{ hidden values.Resolved }{resolved}, f.dump())
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "resolved", resolved)
	if strings.Contains(out.String(), "canary") {
		t.Errorf("a value is stored or printed: %s", &out)
	}
}

func TestAFullScopeCanStillRotate(t *testing.T) {
	f := setUp(t)
	f.put(values.Scope{}, "first")
	f.exec(`INSERT INTO secrets (id, tenant_id, scope, owner, name, version, value_id, oauth, hosts)
		SELECT n, tenant_id, scope, owner, n, 1, value_id, false, hosts FROM secrets, generate_series(2, $1::int) n`, values.MaxPerScope)
	f.expect("one more", errOf(f.Put(t.Context(), f.admin, "more", values.Spec{Value: some})), "too_many_secrets")
	f.put(values.Scope{}, "second")
	f.put(values.Scope{Subject: "ann"}, "ann's")
}

func TestOnVault(t *testing.T) {
	ctx, f, server := t.Context(), setUp(t), vaulttest.Start(t)
	store := must(vault.Open(ctx, server.Config()))
	defer store.Close()
	f.store.Store = store
	f.put(values.Scope{}, "first")
	f.put(values.Scope{}, "second")
	server.Seal()
	_, err := f.Resolve(ctx, values.Holder{Tenant: f.admin.Tenant}, "token", false)
	if got := fault.From(err); !got.Retryable || !strings.Contains(got.Message, "token") || !strings.Contains(got.Message, "Vault is sealed") {
		t.Errorf("while sealed: %+v", got)
	}
	f.expect("Put", errOf(f.Put(ctx, f.admin, "token", values.Spec{Value: some})), "secret_store_unavailable")
	f.expect("Sweep", errOf(f.Sweep(ctx)), "secret_store_unavailable")
	server.Unseal()
	if removed := must(f.Sweep(ctx)); removed != 1 {
		t.Errorf("swept %d", removed)
	}
	f.expectGets(values.Holder{}, "second")
}
