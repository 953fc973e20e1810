package profiles_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"paddock/egress/policy"
	"paddock/egress/profiles"
	"paddock/infra/postgres/pgtest"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/directory"
	"paddock/tenants/fault"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

type fixture struct {
	*profiles.Service
	t     *testing.T
	db    *db.DB
	admin tenants.Caller
}

// setUp makes a table, chosen, that stands for the sandboxes.
func setUp(t *testing.T) *fixture {
	url := pgtest.URL(t)
	owner := must(pgx.Connect(t.Context(), url))
	defer owner.Close(t.Context())
	must(owner.Exec(t.Context(), "CREATE TABLE chosen (name text); GRANT ALL ON chosen TO PUBLIC"))
	f := &fixture{t: t, db: must(db.Open(t.Context(), url))}
	t.Cleanup(f.db.Close)
	f.Service = profiles.New(profiles.Config{
		DB: f.db, Audit: audit.New(f.db),
		InUse: func(ctx context.Context, tx pgx.Tx, name string) (used bool, err error) {
			err = tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM chosen WHERE name = $1)", name).Scan(&used)
			return used, err
		},
	})
	must(f.db.System().Exec(t.Context(), `INSERT INTO nodes VALUES ('node', '', '', '', '', 1, 1, 1, 1, 0, 0, false, 0, now(), '{mirror.test}')`))
	f.admin = f.newTenant("acme")
	return f
}

func (f *fixture) newTenant(name string) tenants.Caller {
	return tenants.Operator(must(directory.New(f.db).Ensure(f.t.Context(), name, "")).ID)
}

func (f *fixture) key(scope tenants.Scope, allowed ...string) tenants.Caller {
	return tenants.Caller{Tenant: f.admin.Tenant, Actor: "key", Scopes: []tenants.Scope{scope}, EgressProfiles: allowed}
}

func (f *fixture) put(name string, profile *policy.Profile) {
	must(f.Put(f.t.Context(), f.admin, name, *profile))
}

func (f *fixture) expect(what string, err error, code string) {
	f.t.Helper()
	if err == nil || fault.From(err).Code != code {
		f.t.Errorf("%s: got %v, want %s", what, err, code)
	}
}

func allowing(hosts ...string) *policy.Profile {
	profile := &policy.Profile{Default: policy.DefaultDeny}
	for _, host := range hosts {
		profile.Allow = append(profile.Allow, policy.Rule{Host: host})
	}
	return profile
}

func TestProfilesAreKeptBesideTheBuiltInOnes(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	f.put("ci", allowing("old.test"))
	f.put("ci", allowing("API.test."))
	if diff := cmp.Diff(*allowing("api.test"), must(f.Get(ctx, f.admin, "ci")).Profile); diff != "" {
		t.Error(diff)
	}
	listed := func(caller tenants.Caller) (all []string) {
		for _, named := range must(f.List(ctx, caller)) {
			all = append(all, fmt.Sprint(named.Name, " ", named.Builtin, named.Default, len(named.Profile.Allow)))
		}
		return all
	}
	want := []string{"none true false 0", "packages true true 1", "open true false 0", "ci false false 1"}
	other := f.newTenant("other")
	if got, others := listed(f.admin), listed(other); !slices.Equal(got, want) || !slices.Equal(others, want[:3]) {
		t.Errorf("listed %q, and for another tenant %q", got, others)
	}
	f.expect("another's", errOf(f.Get(ctx, other, "ci")), "egress_profile_not_found")
	f.expect("another's", f.Delete(ctx, other, "ci"), "egress_profile_not_found")
	f.expect("another's", errOf(f.SetSettings(ctx, other, profiles.Settings{DefaultProfile: "ci"})), "egress_profile_not_found")
	f.expect("built in", errOf(f.Put(ctx, f.admin, "open", policy.Profile{})), "egress_profile_is_builtin")
	f.expect("built in", f.Delete(ctx, f.admin, "none"), "egress_profile_is_builtin")
	f.expect("a bad rule", errOf(f.Put(ctx, f.admin, "ci", *allowing("a.test/path"))), "invalid_egress_profile")
	huge := policy.Profile{Allow: slices.Repeat([]policy.Rule{{Host: "a.test", Paths: []string{"/" + strings.Repeat("a", 2000)}}}, 1000)}
	f.expect("too large", errOf(f.Put(ctx, f.admin, "ci", huge)), "egress_profile_too_large")
	for _, name := range []string{"", "a b", "a\x00", profiles.OwnName, strings.Repeat("a", 65)} {
		f.expect(name, errOf(f.Put(ctx, f.admin, name, policy.Profile{})), "invalid_request")
		f.expect(name, errOf(f.Get(ctx, f.admin, name)), "invalid_request")
	}

	must(f.SetSettings(ctx, f.admin, profiles.Settings{DefaultProfile: "ci"}))
	f.expect("the default", f.Delete(ctx, f.admin, "ci"), "egress_profile_is_default")
	must(f.SetSettings(ctx, f.admin, profiles.Settings{DefaultProfile: "none"}))
	check(f.Delete(ctx, f.admin, "ci"))
	f.expect("deleted", errOf(f.Get(ctx, f.admin, "ci")), "egress_profile_not_found")

	for i := range profiles.MaxPerTenant {
		f.put(fmt.Sprint(i), allowing())
	}
	f.expect("one more", errOf(f.Put(ctx, f.admin, "more", policy.Profile{})), "too_many_egress_profiles")
	f.put("0", allowing("a.test"))
}

func TestWhoMayReadAndWrite(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	f.put("ci", allowing())
	bound := f.admin
	bound.Subject = "ann"
	for code, caller := range map[string]tenants.Caller{
		"missing_scope": f.key(tenants.SandboxesRead), "wrong_subject": bound, "egress_profile_forbidden": f.key(tenants.EgressWrite, "ci"),
	} {
		must(f.Get(ctx, caller, "ci"))
		f.expect("Put", errOf(f.Put(ctx, caller, "ci", policy.Profile{})), code)
		f.expect("Delete", f.Delete(ctx, caller, "ci"), code)
		f.expect("SetSettings", errOf(f.SetSettings(ctx, caller, profiles.Settings{DefaultProfile: "open"})), code)
	}
	blind := f.key(tenants.UsageRead)
	for _, err := range []error{
		errOf(f.Get(ctx, blind, "open")), errOf(f.List(ctx, blind)), errOf(f.Settings(ctx, blind)), errOf(f.Check(ctx, blind, "", "", "a.test")),
	} {
		f.expect("a read", err, "missing_scope")
	}
	events := must(audit.New(f.db).List(ctx, f.admin, audit.Filter{Action: "egress_profile.put", Target: "ci"}, 0)).Items
	if len(events) != 4 || events[0].Outcome != audit.Succeeded || events[3].Outcome != audit.Refused {
		t.Errorf("audited: %+v", events)
	}
}

func TestCheckFollowsTheSettings(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	expect := func(name, method, url, want string) {
		t.Helper()
		got := must(f.Check(ctx, f.admin, name, method, url))
		if fmt.Sprint(got.Profile, " ", got.Rule, " ", got.Allow) != want {
			t.Errorf("%s %s: got %+v, want %s", method, url, got, want)
		}
	}
	expect("", "", "https://mirror.test/a", "packages allow[0] true")
	expect("", "POST", "https://mirror.test/a", "packages default false")
	must(f.SetSettings(ctx, f.admin, profiles.Settings{Deny: []policy.Rule{{Host: "*.Bad.test"}}}))
	must(f.SetSettings(ctx, f.admin, profiles.Settings{DefaultProfile: "open"}))
	expect("", "", "https://a.bad.test", "open tenant_deny[0] false")
	must(f.SetSettings(ctx, f.admin, profiles.Settings{Deny: []policy.Rule{}}))
	expect("", "", "https://a.bad.test", "open default true")
	expect("none", "", "https://a.bad.test", "none default false")
	f.expect("a bad URL", errOf(f.Check(ctx, f.admin, "open", "", "ftp://a.test")), "invalid_request")
	f.expect("a bad rule", errOf(f.SetSettings(ctx, f.admin, profiles.Settings{Deny: []policy.Rule{{}}})), "invalid_egress_profile")
}
