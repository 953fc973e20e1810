package values_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"paddock/secrets"
	"paddock/secrets/values"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// TestTheStoreFollowsTheDatabase mixes puts that die at each step with forks,
// drops and sweeps. Each sandbox keeps its value, and the store holds no other.
func TestTheStoreFollowsTheDatabase(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	sandboxes := []id.Sandbox{id.New[id.Sandbox](), id.New[id.Sandbox](), id.New[id.Sandbox]()}
	anySandbox, model, serial := rapid.SampledFrom(sandboxes), map[id.Sandbox]string{}, 0
	step := func(t *rapid.T) {
		sandbox := anySandbox.Draw(t, "sandbox")
		serial++
		spec := values.Spec{Scope: values.Scope{Sandbox: sandbox, Subject: "ann"}, Value: values.NewValue(fmt.Sprint(serial))}
		switch rapid.SampledFrom([]string{"put", "put", "fork", "die before", "die after", "fork", "drop", "failed sweep"}).Draw(t, "action") {
		case "put":
			must(f.Put(ctx, f.admin, "token", spec))
			model[sandbox] = spec.Value.Reveal()
		case "die before":
			f.store.fail("create")
			f.expect("Put", errOf(f.Put(ctx, f.admin, "token", spec)), "secret_store_unavailable")
		case "die after":
			f.store.on("create", func(call func() error) error { check(call()); return errStore })
			f.expect("Put", errOf(f.Put(ctx, f.admin, "token", spec)), "secret_store_unavailable")
		case "fork":
			parent := anySandbox.Draw(t, "parent")
			f.inTenant(func(tx pgx.Tx) error { return values.CopyToSandbox(ctx, tx, parent, sandbox) })
			if model[sandbox] == "" && model[parent] != "" {
				model[sandbox] = model[parent]
			}
		case "drop":
			f.inTenant(func(tx pgx.Tx) error { return values.DropSandbox(ctx, tx, sandbox) })
			delete(model, sandbox)
		case "failed sweep":
			f.store.on("delete", func(call func() error) error { check(call()); return errStore })
			_, _ = f.Sweep(ctx) // fails only if there is something to remove
		}
		f.store.heal()
	}
	rapid.Check(t, func(t *rapid.T) {
		f.exec("DELETE FROM secrets")
		clear(model)
		for range rapid.IntRange(3, 8).Draw(t, "steps") {
			step(t)
		}
		f.endHolds()
		if got, want := f.swept(), len(slices.Compact(slices.Sorted(maps.Values(model)))); got != want {
			t.Fatalf("the store holds %d values, want %d", got, want)
		}
		for _, sandbox := range sandboxes {
			if got := f.gets(values.Holder{Sandbox: sandbox}, false); got != cmp.Or(model[sandbox], "secret_not_found") {
				t.Fatalf("%s gets %q, want %q", sandbox, got, model[sandbox])
			}
		}
	})
}

func TestASweepDuringAPutOrAResolve(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	f.store.on("create", func(call func() error) error { check(call()); return errOf(f.Sweep(ctx)) })
	f.put(values.Scope{}, "first")
	f.expectGets(values.Holder{}, "first")

	f.store.on("create", func(call func() error) error { check(call()); f.endHolds(); return errOf(f.Sweep(ctx)) })
	f.expect("a put that outlasts its hold", errOf(f.Put(ctx, f.admin, "token", values.Spec{Value: some})), "secret_store_unavailable")
	f.expectGets(values.Holder{}, "first")

	f.store.on("get", func(call func() error) error {
		f.store.heal()
		f.put(values.Scope{}, "second")
		f.swept()
		return call()
	})
	f.expectGets(values.Holder{}, "second")

	f.store.on("get", func(func() error) error { return secrets.ErrNotFound })
	f.expectGets(values.Holder{}, "secret_value_lost")
}

func TestDropSubjectStaysInItsTenant(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	ann, other := values.Holder{Subject: "ann", Sandbox: id.New[id.Sandbox]()}, f.newTenant("other")
	f.put(values.Scope{}, "tenant's")
	f.put(values.Scope{Subject: "ann"}, "ann's")
	f.put(values.Scope{Subject: "ann", Sandbox: ann.Sandbox}, "sandbox's")
	must(f.Put(ctx, other, "token", values.Spec{Scope: values.Scope{Subject: "ann"}, Value: some}))
	if f.config.DB.AsSystem(ctx, func(tx pgx.Tx) error { return values.DropSubject(ctx, tx, "ann") }) == nil {
		t.Error("a subject was dropped across tenants")
	}
	for _, subject := range []string{"", "ann"} {
		f.inTenant(func(tx pgx.Tx) error { return values.DropSubject(ctx, tx, subject) })
	}
	f.expectGets(ann, "tenant's")
	if left := f.swept(); left != 2 {
		t.Errorf("%d values are left, want one of each tenant", left)
	}
}

func TestADeletedSandboxGetsNoSecret(t *testing.T) {
	f := setUp(t)
	f.config.HoldSandbox = func(context.Context, pgx.Tx, id.Sandbox) error { return fault.Missing("sandbox") }
	scope := values.Scope{Sandbox: id.New[id.Sandbox]()}
	f.expect("Put", errOf(values.New(f.config).Put(t.Context(), f.admin, "token", values.Spec{Scope: scope, Value: some})), "sandbox_not_found")
	if f.endHolds(); f.swept() != 0 {
		t.Error("its value stays in the store")
	}
}
