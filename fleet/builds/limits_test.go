package builds

import (
	"testing"

	"paddock/tenants/fault"
	"paddock/tenants/idempotency"
	"paddock/vm"
)

func TestPlansAndHoldsBindBuilds(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	target := Target{Name: "app", Size: vm.Size{VCPUs: 2}}
	for _, c := range []struct {
		overrides, holds, says string
		kind                   fault.Kind
	}{
		{`{"builds": 0}`, "{}", "builds is 0", fault.Limited},
		{`{"stored_bytes": 0}`, "{}", "stored_bytes is 0", fault.Limited},
		{`{"sandbox_vcpus": 1}`, "{}", "sandbox_vcpus is 1", fault.Limited},
		{"{}", "{spending_cap}", "spending_cap_reached", fault.Forbidden},
	} {
		r.exec(t, "UPDATE quotas SET overrides = $1::text::jsonb, holds = $2::text::text[]", c.overrides, c.holds)
		_, submitErr := r.Submit(ctx, r.caller, idempotency.Key{}, target, setting("a"))
		_, reserveErr := r.Reserve(ctx, r.caller, target)
		for _, err := range []error{submitErr, reserveErr} {
			if wantFault(t, err, c.says); !fault.Is(err, c.kind) || fault.From(err).Retryable {
				t.Errorf("%s: the refusal is %#v", c.says, err)
			}
		}
	}
}
