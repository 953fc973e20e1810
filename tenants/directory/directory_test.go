package directory_test

import (
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"paddock/infra/postgres/pgtest"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/directory"
	"paddock/tenants/fault"
	"paddock/tenants/keys"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestCreateMakesAnAuditedTenantWithAWorkingKey(t *testing.T) {
	database := pgtest.New(t)
	log, dir := audit.New(database), directory.New(database)
	tenant, first, err := dir.Create(t.Context(), "Acme, Inc.", "")
	if err != nil || tenant.Plan != tenants.Free {
		t.Fatalf("Create = %+v, %v", tenant, err)
	}
	second, err := dir.AddKey(t.Context(), tenant.ID, "second")
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range []keys.Created{first, second} {
		caller, err := keys.New(database, log, nil).Authenticate(t.Context(), key.Secret.Reveal())
		if err != nil || caller.Tenant != tenant.ID || !cmp.Equal(caller.Scopes, tenants.AllScopes()) {
			t.Errorf("%s authenticates as %+v, %v", key.Name, caller, err)
		}
	}

	page, err := log.List(t.Context(), tenants.Operator(tenant.ID), audit.Filter{}, 0)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, event := range page.Items {
		got = append(got, event.Actor+" "+event.Action+" "+event.Target)
	}
	want := []string{
		"operator tenant.create " + string(tenant.ID),
		"operator key.create " + string(first.ID),
		"operator key.create " + string(second.ID),
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestRefusalsLeaveNothing(t *testing.T) {
	dir := directory.New(pgtest.New(t))
	if _, _, err := dir.Create(t.Context(), "taken", tenants.Pro); err != nil {
		t.Fatal(err)
	}
	if _, _, err := dir.Create(t.Context(), "taken", tenants.Pro); !fault.Is(err, fault.Conflict) {
		t.Errorf("a second tenant of one name: %v", err)
	}
	if _, _, err := dir.Create(t.Context(), "other", "gold"); !fault.Is(err, fault.Invalid) {
		t.Errorf("an unknown plan: %v", err)
	}
	for _, name := range []string{"", " padded", "a\x00b", "a\nb", "\xff", strings.Repeat("x", directory.MaxNameBytes+1)} {
		if _, _, err := dir.Create(t.Context(), name, ""); !fault.Is(err, fault.Invalid) {
			t.Errorf("the name %q: %v", name, err)
		}
	}
	if page, err := dir.List(t.Context(), tenants.PageRequest{}); err != nil || len(page.Items) != 1 {
		t.Errorf("List = %+v, %v", page, err)
	}
}

func TestConcurrentEnsuresAgree(t *testing.T) {
	dir := directory.New(pgtest.New(t))
	found := make([]tenants.Tenant, 6)
	var wg sync.WaitGroup
	for i := range found {
		wg.Go(func() {
			var err error
			if found[i], err = dir.Ensure(t.Context(), "dev", tenants.Enterprise); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	for _, tenant := range found {
		if !tenant.ID.Valid() || tenant.ID != found[0].ID || tenant.Plan != tenants.Enterprise {
			t.Errorf("got %+v and %+v", found[0], tenant)
		}
	}
}

func TestListPagesNewestFirst(t *testing.T) {
	dir := directory.New(pgtest.New(t))
	for _, name := range []string{"a", "b", "c"} {
		if _, err := dir.Ensure(t.Context(), name, ""); err != nil {
			t.Fatal(err)
		}
	}
	first, err := dir.List(t.Context(), tenants.PageRequest{Limit: 2})
	if err != nil || len(first.Items) != 2 || first.Items[0].Name != "c" {
		t.Fatalf("first page = %+v, %v", first, err)
	}
	last, err := dir.List(t.Context(), tenants.PageRequest{Limit: 2, Cursor: first.Next})
	if err != nil || len(last.Items) != 1 || last.Items[0].Name != "a" || last.Next != "" {
		t.Fatalf("last page = %+v, %v", last, err)
	}
}
