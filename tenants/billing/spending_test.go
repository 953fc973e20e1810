package billing_test

import (
	"net/http"
	"testing"
	"time"

	"paddock/tenants"
	"paddock/tenants/billing"
	"paddock/tenants/billing/stripetest"
	"paddock/tenants/idempotency"
	"paddock/tenants/quota"
	"paddock/tenants/usage"
)

func (r *rig) wantHolds(holds ...quota.Reason) {
	r.Helper()
	want(r, "holds", r.status().Holds, holds)
}

func TestFreeCreditWarnsThenHoldsUntilASubscription(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.spend(799 * quota.Cent)
	want(t, "mail", r.mail, nil)
	r.spend(quota.Cent)
	r.spend(quota.Dollar)
	r.wantHolds()
	r.spend(quota.Dollar)
	r.spend(quota.Dollar)
	r.wantHolds(quota.CreditSpent)
	want(t, "mail", r.mail, []string{"You have used 80% of your free credit", "You have used all of your free credit"})

	r.pass(time.Second)
	r.subscribe()
	r.wantHolds()
	want(t, "cost under the subscription", r.status().Cost, 0)
}

func TestACapHoldsUntilItIsRaisedOrTheMonthEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *billing.Config) { c.Stripe = nil })
	r.spend(14 * quota.Dollar)
	r.wantHolds()
	setCap := func(dollars quota.Money) billing.Status {
		return must(r.SetCap(t.Context(), r.caller, new(dollars*quota.Dollar)))(t)
	}
	status := setCap(5)
	want(t, "status", []quota.Money{status.Cost, status.Charge, *status.Cap}, []quota.Money{14 * quota.Dollar, 4 * quota.Dollar, 5 * quota.Dollar})
	r.spend(quota.Dollar)
	r.wantHolds(quota.SpendingCap)
	want(t, "holds at once", setCap(100).Holds, nil)
	want(t, "holds at once", setCap(0).Holds, quota.Holds{quota.SpendingCap})
	want(t, "holds at once", must(r.SetCap(t.Context(), r.caller, nil))(t).Holds, nil)
	setCap(5)
	r.toMonthEnd(0)
	r.ok(r.Watch(t.Context()))
	r.wantHolds()
	r.spend(14 * quota.Dollar)
	const nearly, all = "You have used 80% of your spending cap", "You have used all of your spending cap"
	want(t, "mail", r.mail, []string{nearly, all, all, all, nearly})
}

func TestAFailedPaymentHoldsAfterItsGrace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscribe()
	r.stripe.Decline(r.customer())
	r.toMonthEnd(2 * time.Hour)
	r.notice("invoice.payment_failed")
	r.pass(billing.DefaultGrace - time.Second)
	r.notice("invoice.payment_failed")
	r.wantHolds()
	r.pass(time.Second)
	r.ok(r.Watch(t.Context()))
	r.wantHolds(quota.PaymentFailed)
	want(t, "mail", r.mail, []string{"A payment has failed"})
	r.stripe.Pay(r.customer())
	r.ok(r.Refresh(t.Context(), r.caller))
	r.wantHolds()
}

func TestAGraceThatEndsWhileStripeIsDownWaitsForIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscribe()
	r.stripe.Decline(r.customer())
	r.toMonthEnd(2 * time.Hour)
	r.notice("invoice.payment_failed")
	after := func(wait time.Duration, fault stripetest.Fault) {
		r.stripe.Fail(func(*http.Request) stripetest.Fault { return fault })
		r.pass(wait)
		want(t, "failed", r.sync() != nil, fault == stripetest.Down)
		r.ok(r.Watch(t.Context()))
	}
	after(billing.DefaultGrace, stripetest.Down)
	r.wantHolds()
	after(time.Hour, stripetest.None)
	r.wantHolds(quota.PaymentFailed)
	after(time.Hour, stripetest.Down)
	r.wantHolds(quota.PaymentFailed)
}

func TestASubscriberIsBilledAndCappedOnTheTermsThatItSubscribedOn(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sell := func(pro string) {
		r.ok(quota.StorePlans(t.Context(), r.db, must(quota.ParsePlans([]byte("version: 1\nplans: {pro: {"+pro+"}}")))(t)))
	}
	sell("cpu: used, prices: {vcpu_second: 0.000035001}")
	r.subscribe()
	sold := r.status().Plan
	want(t, "terms", []quota.Money{sold.MonthlyFee, sold.MonthlyCredit, sold.Prices.VCPUSecond}, []quota.Money{50 * quota.Dollar, 10 * quota.Dollar, 35_001})
	must(r.SetCap(t.Context(), r.caller, new(25*quota.Dollar)))(t)

	sell("cpu: reserved, monthly_fee: 1, monthly_credit: 500, prices: {vcpu_second: 0.000001}")
	r.toMonthEnd(time.Hour)
	r.ok(r.sync())
	r.useAt(r.now(), usage.Totals{VCPUMillis: 9_000_000_000, CPUUsedMillis: 1_000_000_000})
	r.ok(r.sync())
	r.wantMetered(1_000_000)
	r.ok(r.Watch(t.Context()))
	want(t, "plan", r.status().Plan, sold)
	want(t, "charge", r.status().Charge.Decimal(), "25.001")
	r.wantHolds(quota.SpendingCap)

	// The same amount for the other kind of CPU time is another price.
	sell("cpu: reserved, prices: {vcpu_second: 0.000035001}")
	before := r.stripe.Count("prices")
	must(r.Setup(t.Context()))(t)
	want(t, "new prices", r.stripe.Count("prices")-before, 1)
}

func TestStripeBeingDownHoldsNobody(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscribe()
	r.stripe.Fail(func(*http.Request) stripetest.Fault { return stripetest.Down })
	r.toMonthEnd(10 * 24 * time.Hour)
	if r.sync() == nil {
		t.Fatal("the outage went unnoticed")
	}
	r.spend(500 * quota.Dollar)
	r.wantHolds()
	_, err := r.Portal(t.Context(), r.caller, idempotency.Key{}, back)
	wantCode(t, err, "stripe_unavailable")
}

func TestBadRequestsAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	must(r.Setup(t.Context()))(t)
	for _, limit := range []quota.Money{-quota.Cent, quota.Cent / 2, billing.MaxCap + quota.Cent} {
		_, err := r.SetCap(t.Context(), r.caller, &limit)
		wantCode(t, err, "invalid_request")
	}
	for plan, to := range map[tenants.Plan]string{tenants.Free: back, tenants.Enterprise: back, "gold": back, tenants.Pro: "javascript:alert(1)"} {
		_, err := r.Checkout(t.Context(), r.caller, idempotency.Key{}, plan, to)
		wantCode(t, err, "invalid_request")
	}
	bound := r.caller
	bound.Subject = "ada"
	_, err := r.Status(t.Context(), bound)
	wantCode(t, err, "wrong_subject")

	r.config.Stripe = nil
	_, err = billing.New(r.config).Checkout(t.Context(), r.caller, idempotency.Key{}, tenants.Pro, back)
	wantCode(t, err, "payments_off")
}
