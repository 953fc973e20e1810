package profiles_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"paddock/egress/policy"
	"paddock/egress/profiles"
	"paddock/tenants"
	"paddock/tenants/fault"
)

func (f *fixture) choose(caller tenants.Caller, name string, own *policy.Profile) (choice profiles.Choice, err error) {
	err = f.db.InTenant(f.t.Context(), caller.Scope(), func(tx pgx.Tx) (err error) {
		choice, err = profiles.Choose(f.t.Context(), tx, caller, name, own)
		return err
	})
	return choice, err
}

func (f *fixture) load(choice profiles.Choice) profiles.Effective {
	return must(profiles.Load(f.t.Context(), f.db.System(), f.admin.Tenant, choice))
}

func TestChoose(t *testing.T) {
	f := setUp(t)
	withSecret := allowing("api.test")
	withSecret.Allow[0].Inject = map[string]string{"Authorization": "${secret.token}"}
	f.put("ci", allowing("a.test", "b.test"))
	f.put("deploy", withSecret)
	readMirror := allowing("mirror.test")
	readMirror.Allow[0].Methods = []string{"GET"}
	plain, onlyCI := f.key(tenants.SandboxesWrite), f.key(tenants.SandboxesWrite, "ci", "gone")
	for i, c := range []struct {
		caller tenants.Caller
		name   string
		own    *policy.Profile
		want   string // the profile, or the fault's code
	}{
		{plain, "", nil, "packages"},
		{plain, "open", nil, "open"},
		{plain, "ci", nil, "ci"},
		{plain, "gone", nil, "egress_profile_not_found"},
		{plain, "a\x00", nil, "invalid_request"},
		{f.newTenant("other"), "ci", nil, "egress_profile_not_found"},
		{onlyCI, "ci", nil, "ci"},
		{onlyCI, "", nil, "egress_profile_forbidden"},
		{onlyCI, "open", nil, "egress_profile_forbidden"},

		{f.admin, "", withSecret, ""},
		{f.admin, "", allowing("*"), "invalid_egress_profile"},
		{f.admin, "ci", allowing("c.test"), "egress_not_narrower"},
		{plain, "ci", allowing("a.test"), "ci"},
		{plain, "ci", allowing("c.test"), "egress_not_narrower"},
		{plain, "packages", readMirror, "packages"},
		{plain, "packages", allowing("mirror.test"), "egress_not_narrower"},
		{plain, "open", withSecret, "egress_not_narrower"},
		{plain, "", allowing("c.test"), "open"},
		{plain, "", withSecret, "deploy"},
		{onlyCI, "", allowing("b.test"), "ci"},
		{onlyCI, "", withSecret, "egress_not_narrower"},
		{onlyCI, "deploy", withSecret, "egress_profile_forbidden"},
		{f.key(tenants.EgressWrite, "ci"), "", allowing("c.test"), "egress_not_narrower"},
		{f.key(tenants.SandboxesWrite, "gone"), "", allowing(), "egress_profile_not_found"},
	} {
		choice, err := f.choose(c.caller, c.name, c.own)
		if err != nil {
			f.expect(c.want, err, c.want)
		} else if diff := cmp.Diff(profiles.Choice{Profile: c.want, Own: c.own}, choice); diff != "" {
			t.Errorf("case %d: %s", i, diff)
		}
	}
	if _, err := f.choose(onlyCI, "", allowing("a.test", "c.test")); !strings.Contains(fault.From(err).Message, "profile ci: allow[1]") {
		t.Errorf("the refusal does not say which rule: %v", err)
	}
	must(f.SetSettings(t.Context(), f.admin, profiles.Settings{DefaultProfile: "ci"}))
	for _, own := range []*policy.Profile{nil, allowing("a.test")} {
		if got := must(f.choose(plain, "", own)); got.Profile != "ci" {
			t.Errorf("with a new default: %+v", got)
		}
	}
}

func TestLoadFollowsEachChangeAndFailsClosed(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	must(f.Put(ctx, f.newTenant("other"), "ci", *allowing("other.test")))
	if diff := cmp.Diff(profiles.Effective{Name: "packages", Builtin: true, Profile: *allowing()}, f.load(profiles.Choice{Profile: "packages"})); diff != "" {
		t.Error(diff)
	}
	deny := []policy.Rule{{Host: "bad.test"}}
	var revision int64
	expect := func(choice profiles.Choice, name string, rules *policy.Profile) {
		t.Helper()
		got := f.load(choice)
		closed := strings.HasPrefix(name, "(closed")
		if got.Name != name || !cmp.Equal(got.Profile, *rules) || !cmp.Equal(got.TenantDeny, deny) || got.Builtin || (got.Closed != "") != closed {
			t.Errorf("got %+v, want %s", got, name)
		}
		if got.Revision <= revision {
			t.Errorf("the revision went from %d to %d", revision, got.Revision)
		}
		revision = got.Revision
	}
	must(f.SetSettings(ctx, f.admin, profiles.Settings{Deny: deny}))
	expect(profiles.Choice{Own: allowing("c.test")}, profiles.OwnName, allowing("c.test"))
	f.put("ci", allowing("a.test", "b.test"))
	narrowed := must(f.choose(f.key(tenants.SandboxesWrite), "ci", allowing("b.test")))
	expect(narrowed, profiles.OwnName, allowing("b.test"))
	f.put("ci", allowing("a.test"))
	expect(narrowed, "(closed: its own rules no longer narrow ci)", allowing())
	f.put("ci", allowing("b.test"))
	expect(profiles.Choice{Profile: "ci"}, "ci", allowing("b.test"))

	must(f.db.System().Exec(ctx, `UPDATE egress_profiles SET document = '{"version": 2}'`))
	if got := f.load(narrowed); !strings.Contains(got.Name, "cannot be read") || len(got.Profile.Allow) > 0 || got.Revision == 0 {
		t.Errorf("a newer format loads as %+v", got)
	}
	check(f.Delete(ctx, f.admin, "ci"))
	expect(narrowed, "(closed: ci does not exist)", allowing())
}

func TestADeleteWaitsForACreateThatChoseTheProfile(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	f.put("ci", allowing())
	deleted := make(chan error, 1)
	check(f.db.InTenant(ctx, f.admin.Scope(), func(tx pgx.Tx) error {
		must(profiles.Choose(ctx, tx, f.admin, "ci", nil))
		go func() { deleted <- f.Delete(ctx, f.admin, "ci") }()
		for waiting := false; !waiting && len(deleted) == 0; time.Sleep(10 * time.Millisecond) {
			check(tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)").Scan(&waiting))
		}
		return errOf(tx.Exec(ctx, "INSERT INTO chosen VALUES ('ci')"))
	}))
	f.expect("Delete", <-deleted, "egress_profile_in_use")
}
