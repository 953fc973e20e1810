package billing_test

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"paddock/tenants"
	"paddock/tenants/billing"
	"paddock/tenants/billing/stripeapi"
	"paddock/tenants/billing/stripetest"
	"paddock/tenants/directory"
	"paddock/tenants/idempotency"
	"paddock/tenants/jobs"
	"paddock/tenants/usage"
)

func TestStripeMockAcceptsEveryRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	checked := r.stripe.CheckWithMock(t)
	r.checkout() // which is left open
	r.subscribe()
	r.useAt(r.now(), usage.Totals{VCPUMillis: 5000, MemoryMiBMillis: 1 << 30, StorageKiBSeconds: 1 << 40, EgressBytes: 1 << 31})
	r.ok(r.sync())
	must(r.Portal(t.Context(), r.caller, idempotency.Key{}, back))(t)
	r.pass(billing.SettleTime)
	want(t, "problems", r.problems(), nil)
	must(r.Flush(t.Context(), r.caller.Tenant))(t)
	r.ok(r.Cancel(t.Context(), r.caller.Tenant))
	want(t, "invoices", len(must(r.Invoices(t.Context(), r.caller))(t)), 1)
	for _, call := range []string{
		"POST /v1/customers", "POST /v1/products", "GET /v1/products/{id}", "POST /v1/prices", "GET /v1/prices", "POST /v1/coupons", "GET /v1/coupons/{id}",
		"POST /v1/billing/meters", "GET /v1/billing/meters", "POST /v1/billing/meter_events", "GET /v1/billing/meters/{id}/event_summaries",
		"POST /v1/billing_portal/configurations", "GET /v1/billing_portal/configurations", "POST /v1/billing_portal/sessions",
		"POST /v1/checkout/sessions", "GET /v1/checkout/sessions", "POST /v1/checkout/sessions/{id}/expire",
		"GET /v1/subscriptions", "DELETE /v1/subscriptions/{id}", "GET /v1/invoices",
	} {
		if !checked()[call] {
			t.Errorf("%s was not checked", call)
		}
	}
}

func TestSetupIsSafeToRepeat(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, err := r.Checkout(t.Context(), r.caller, idempotency.Key{}, tenants.Pro, back)
	wantCode(t, err, "payments_not_set_up")

	posts := 0
	r.stripe.Fail(func(request *http.Request) stripetest.Fault {
		if request.Method == http.MethodPost {
			if posts++; posts%3 == 0 {
				return stripetest.LoseReply
			}
		}
		return stripetest.None
	})
	for _, err = r.Setup(t.Context()); err != nil && posts < 100; {
		_, err = r.Setup(t.Context())
	}
	for _, object := range must(r.Setup(t.Context()))(t) {
		if object.Created {
			t.Errorf("%+v was made again", object)
		}
	}
	// Two plans with four rates each, and one with a fee.
	want(t, "objects", []int{r.stripe.Count("billing/meters"), r.stripe.Count("prices"), r.stripe.Count("billing_portal/configurations")}, []int{4, 9, 1})
}

func TestOnlyUsageUnderASubscriptionIsSentAndOnlyTheTotalIsRounded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.use(99_000)
	r.subscribe()
	want(t, "plan", r.status().Plan.Name, tenants.Pro)
	for range 5 {
		r.use(700)
		r.ok(r.sync())
	}
	r.wantMetered(3)
	r.toMonthEnd(2 * time.Hour)
	r.use(500)
	r.ok(r.sync())
	r.wantMetered(4)
}

func TestUsageGoesOnItsOwnInvoiceUntilThatIsFinal(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscribe()
	r.toMonthEnd(-time.Second)
	lastSecond := r.now()
	r.use(10_000)
	r.use(200_000)
	r.pass(3 * time.Minute)
	r.ok(r.sync())

	r.pass(2 * time.Hour)
	r.useAt(lastSecond, usage.Totals{VCPUMillis: 3_000_000})
	r.ok(r.sync())
	r.toMonthEnd(2 * time.Hour)
	r.ok(r.sync())
	want(t, "invoiced", r.stripe.Invoiced(r.customer(), billing.MeterCPU), []int64{10, 3200})
	want(t, "problems", r.problems(), nil)
}

func TestUsageThatIsReportedMonthsLateIsSent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscribe()
	used := r.now()
	for range 3 {
		r.toMonthEnd(2 * time.Hour)
		r.ok(r.sync())
	}
	r.useAt(used, usage.Totals{VCPUMillis: 5000})
	r.ok(r.sync())
	r.wantMetered(5)
}

func TestNothingIsLostOrDoubledWhenStripeFails(t *testing.T) {
	t.Parallel()
	for name, faults := range map[string][]stripetest.Fault{
		"a lost reply":            {stripetest.LoseReply},
		"429s":                    {stripetest.Throttle, stripetest.Throttle},
		"an outage":               {stripetest.Down},
		"a lost reply, an outage": {stripetest.LoseReply, stripetest.Down},
		"a lost reply, then 429s": {stripetest.LoseReply, stripetest.Throttle},
	} {
		for _, length := range []time.Duration{time.Minute, 48 * time.Hour} {
			t.Run(name+" for "+length.String(), func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				r.subscribe()
				r.use(1000)
				r.ok(r.sync())
				r.use(20_000)
				for _, fault := range faults {
					if r.failEvents(fault); r.sync() == nil {
						t.Fatal("the fault went unnoticed")
					}
				}
				r.stripe.Fail(func(*http.Request) stripetest.Fault { return faults[len(faults)-1] })
				for range 8 {
					r.pass(length / 8)
					r.use(300_000)
					if r.sync() == nil {
						t.Fatal("the fault went unnoticed")
					}
				}
				r.stripe.Fail(nil)
				r.ok(r.sync())
				r.wantMetered(2421)
			})
		}
	}
}

func TestTwoServersSendEachSecondOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscribe()
	for range 5 {
		r.use(1000)
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				if err := billing.New(r.config).Sync(t.Context(), r.caller.Tenant); err != nil && !errors.Is(err, billing.ErrBusy) {
					t.Error(err)
				}
			})
		}
		group.Wait()
	}
	r.wantMetered(5)
}

func TestTheJobMakesCustomersAndFollowsWebhooks(t *testing.T) {
	t.Parallel()
	var queue *jobs.Queue
	r := newRig(t, func(c *billing.Config) {
		queue = must(jobs.New(c.DB, c.Log))(t)
		c.Jobs = queue
	})
	r.ok(queue.Start(t.Context()))
	defer queue.Close()
	eventually := func(what string, done func() bool) {
		for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("never %s", what)
			}
		}
	}
	r.ok(r.Schedule(t.Context()))
	eventually("a customer", func() bool { return r.customer() != "" })
	r.stripe.Subscribe(r.checkout())
	r.use(7000)
	payload, signature := stripetest.Webhook("checkout.session.completed", r.customer())
	r.ok(r.Webhook(t.Context(), payload, signature))
	eventually("the usage", func() bool { return r.stripe.Metered(r.customer(), billing.MeterCPU) == 7 })
	want(t, "customers", r.stripe.Count("customers"), 1)
}

func TestWebhooksMayBeRepeatedReorderedOrLost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.stripe.Subscribe(r.checkout())
	for _, kind := range []string{"customer.subscription.deleted", "invoice.payment_failed", "checkout.session.completed", "checkout.session.completed"} {
		r.notice(kind)
		status := r.status()
		want(t, kind, []bool{status.Subscribed, status.SuspendAt == nil, status.Plan.Name == tenants.Pro}, []bool{true, true, true})
	}
	r.stripe.CancelAtPeriodEnd(r.customer())
	r.notice("customer.subscription.updated")
	want(t, "ending", r.status().Ending, true)
	r.toMonthEnd(-time.Second)
	r.use(5000)
	r.use(60_000)
	r.pass(3 * time.Minute)
	r.ok(r.sync())
	want(t, "plan after a lost webhook", r.status().Plan.Name, tenants.Free)
	r.notice("customer.subscription.created")
	want(t, "plan after a stale webhook", r.status().Plan.Name, tenants.Free)
	r.pass(time.Hour)
	want(t, "invoiced", r.stripe.Invoiced(r.customer(), billing.MeterCPU), []int64{5})
}

func TestABadlySignedWebhookIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ok(r.sync())
	r.stripe.Subscribe(r.checkout())
	payload, signature := stripetest.Webhook("checkout.session.completed", r.customer())
	for _, bad := range []string{"", "t=1,v1=00", strings.Replace(signature, "t=", "t=1", 1)} {
		wantCode(t, r.Webhook(t.Context(), payload, bad), "invalid_webhook")
	}
	wantCode(t, r.Webhook(t.Context(), append(payload, ' '), signature), "invalid_webhook")
	payload, signature = stripetest.Webhook("invoice.paid", "cus_of_another_product")
	r.ok(r.Webhook(t.Context(), payload, signature))
	r.ok(r.sync())
	want(t, "subscribed", r.status().Subscribed, false)
}

func TestASecondSubscriptionIsRefusedOrCancelled(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	other := r.checkout()
	r.subscribe()
	_, err := r.Checkout(t.Context(), r.caller, idempotency.Key{}, tenants.Pro, back)
	wantCode(t, err, "already_subscribed")
	r.pass(time.Minute)
	r.stripe.Subscribe(other)
	r.notice("checkout.session.completed")
	want(t, "subscriptions", r.stripe.Subscriptions(r.customer()), 1)
}

func TestAnOperatorsChoiceOfPlanStands(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscribe()
	r.ok(directory.New(r.db).SetPlan(t.Context(), r.caller, tenants.Enterprise))
	r.notice("customer.subscription.updated")
	want(t, "plan", r.status().Plan.Name, tenants.Enterprise)
}

func TestReconcileFindsEachDifference(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscribe()
	r.use(8000)
	want(t, "problems with fresh usage", r.problems(), nil)
	r.pass(2 * time.Hour)
	want(t, "problems", r.problems(), []string{"Stripe lacks 8"})
	r.ok(r.sync())

	r.stripe.CancelAtPeriodEnd(r.customer())
	used := r.now()
	r.toMonthEnd(2 * time.Hour)
	r.useAt(used, usage.Totals{VCPUMillis: 3000})
	r.ok(r.sync())
	r.pass(billing.SettleTime)
	want(t, "problems", r.problems(), []string{"3 will be on no invoice"})

	r.ok(r.config.Stripe.Send(t.Context(), stripeapi.Event{Identifier: "stray", Customer: r.customer(), Meter: billing.MeterCPU, Value: 2, Time: r.now()}))
	r.pass(billing.SettleTime)
	want(t, "problems", r.problems(), []string{"Stripe has 2 more than the ledger"})
}

func TestAClosingTenantsLastUsageIsInvoiced(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	want(t, "subscribed", must(r.Flush(t.Context(), r.caller.Tenant))(t), false)
	r.stripe.Subscribe(r.checkout())
	r.use(42_000)
	r.failEvents(stripetest.Down)
	if _, err := r.Flush(t.Context(), r.caller.Tenant); err == nil {
		t.Fatal("usage that was not sent counts as flushed")
	}
	r.stripe.Fail(nil)
	want(t, "subscribed", must(r.Flush(t.Context(), r.caller.Tenant))(t), true)
	r.pass(billing.SettleTime)
	r.ok(errors.Join(r.Cancel(t.Context(), r.caller.Tenant), r.Cancel(t.Context(), r.caller.Tenant)))
	want(t, "invoiced", r.stripe.Invoiced(r.customer(), billing.MeterCPU), []int64{42})
}

func TestAClosingTenantCannotCompleteACheckout(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	address := r.checkout()
	want(t, "open", r.stripe.IsOpen(address), true)
	want(t, "subscribed", must(r.Flush(t.Context(), r.caller.Tenant))(t), false)
	want(t, "open", r.stripe.IsOpen(address), false)
}

// The steps come from a fixed seed, since rapid's shrinking would need a database for each try.
func TestInvoicesEqualTheLedgerWhateverStripeDoes(t *testing.T) {
	t.Parallel()
	type step struct {
		Wait, Late time.Duration
		Millis     int64
		Fault      stripetest.Fault
	}
	steps := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
		waits := rapid.SampledFrom([]time.Duration{0, time.Minute, 44 * time.Minute, 22 * time.Hour, 25 * time.Hour, 9 * 24 * time.Hour})
		return step{waits.Draw(t, "wait"), waits.Draw(t, "late"), rapid.Int64Range(1, 1e7).Draw(t, "millis"), stripetest.Fault(rapid.IntRange(0, 3).Draw(t, "fault"))}
	}), 60, 60)
	for seed := range 4 {
		r := newRig(t)
		r.subscribe()
		start, owed := r.now(), int64(0)
		for _, s := range steps.Example(seed) {
			r.pass(s.Wait)
			at := r.now().Add(-s.Late)
			if r.useAt(at, usage.Totals{VCPUMillis: s.Millis}); !at.Before(start) {
				owed += s.Millis
			}
			r.failEvents(s.Fault)
			_ = r.sync() // it may fail
			if metered := r.stripe.Metered(r.customer(), billing.MeterCPU); metered > owed/1000 {
				t.Fatalf("seed %d: Stripe has %d seconds of %d", seed, metered, owed/1000)
			}
		}
		r.stripe.Fail(nil)
		r.pass(time.Hour)
		r.ok(r.sync())
		r.toMonthEnd(2 * time.Hour)
		invoiced := int64(0)
		for _, quantity := range r.stripe.Invoiced(r.customer(), billing.MeterCPU) {
			invoiced += quantity
		}
		want(t, "invoiced", invoiced, owed/1000)
		want(t, "problems", r.problems(), nil)
	}
}

func TestUsageThatARestoredDatabaseHasForgottenSendingIsNotSentAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscribe()
	r.use(10_000)
	r.ok(r.sync())
	r.use(200_000)
	r.ok(r.sync())
	r.ok(r.db.AsSystem(t.Context(), func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), `UPDATE billing_periods SET counted = jsonb_build_object($1::text, 10000)`, billing.MeterCPU)
		return errors.Join(err, billing.BeginRestore(t.Context(), tx, r.now()))
	}))
	r.use(3_000_000)
	if r.sync() == nil {
		t.Fatal("usage was sent before Stripe's totals had settled")
	}
	r.pass(billing.SettleTime)
	r.ok(r.sync())
	r.wantMetered(3210)
}
