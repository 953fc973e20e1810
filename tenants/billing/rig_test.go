package billing_test

import (
	"context"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/jackc/pgx/v5"

	"paddock/infra/postgres/pgtest"
	"paddock/secrets"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/billing"
	"paddock/tenants/billing/stripeapi"
	"paddock/tenants/billing/stripetest"
	"paddock/tenants/db"
	"paddock/tenants/directory"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
	"paddock/tenants/quota"
	"paddock/tenants/usage"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

const back = "https://paddock.example.com/console/billing"

// rig is one tenant, with a clock that the test moves.
type rig struct {
	*testing.T
	*billing.Service
	config billing.Config
	db     *db.DB
	stripe *stripetest.Server
	caller tenants.Caller

	mu   sync.Mutex
	time time.Time
	mail []string
}

func newRig(t *testing.T, changes ...func(*billing.Config)) *rig {
	r := &rig{T: t, db: pgtest.New(t), time: time.Date(2030, time.January, 20, 10, 30, 0, 0, time.UTC)}
	r.stripe = stripetest.New(t, r.now)
	r.config = billing.Config{
		DB: r.db, Audit: audit.New(r.db), Log: slog.New(slog.DiscardHandler), Now: r.now, Grace: billing.DefaultGrace,
		Stripe: stripeapi.New(stripetest.Key, r.stripe.URL), WebhookSecret: stripetest.WebhookSecret, Sealer: must(secrets.NewKey().AEAD())(t),
		MailOwners: func(_ context.Context, _ pgx.Tx, _ id.Tenant, subject, _ string) error {
			r.mail = append(r.mail, subject)
			return nil
		},
	}
	for _, change := range changes {
		change(&r.config)
	}
	r.Service = billing.New(r.config)
	tenant, _, err := directory.New(r.db).Create(t.Context(), "team", tenants.Free)
	r.ok(err)
	r.caller = tenants.Operator(tenant.ID)
	return r
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) now() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.time
}

func (r *rig) pass(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.time = r.time.Add(d)
}

// toMonthEnd moves the clock to the start of the next month, plus offset.
func (r *rig) toMonthEnd(offset time.Duration) {
	now := r.now()
	r.pass(time.Date(now.Year(), now.Month()+1, 1, 0, 0, 0, 0, time.UTC).Add(offset).Sub(now))
}

func (r *rig) customer() string { return r.stripe.Customer(string(r.caller.Tenant)) }

func (r *rig) sync() error { return r.Sync(r.Context(), r.caller.Tenant) }

func (r *rig) status() billing.Status {
	r.Helper()
	return must(r.Status(r.Context(), r.caller))(r)
}

func (r *rig) checkout() string {
	r.Helper()
	must(r.Setup(r.Context()))(r)
	return must(r.Checkout(r.Context(), r.caller, idempotency.Key{}, tenants.Pro, back))(r)
}

func (r *rig) subscribe() {
	r.Helper()
	r.stripe.Subscribe(r.checkout())
	r.notice("checkout.session.completed")
}

// notice delivers a webhook, and does the job that it asks for.
func (r *rig) notice(kind string) {
	r.Helper()
	payload, signature := stripetest.Webhook(kind, r.customer())
	r.ok(r.Webhook(r.Context(), payload, signature))
	r.ok(r.sync())
}

func (r *rig) useAt(at time.Time, totals usage.Totals) {
	r.Helper()
	r.ok(r.db.AsSystem(r.Context(), func(tx pgx.Tx) error {
		return usage.Append(r.Context(), tx, usage.Entry{Source: usage.Source{Tenant: r.caller.Tenant}, From: at, To: at, Totals: totals})
	}))
}

// use enters vCPU time now, and lets a second pass.
func (r *rig) use(millis int64) {
	r.Helper()
	r.useAt(r.now(), usage.Totals{VCPUMillis: millis})
	r.pass(time.Second)
}

// spend enters egress that costs so much, and has it reviewed.
func (r *rig) spend(amount quota.Money) {
	r.Helper()
	r.useAt(r.now(), usage.Totals{EgressBytes: int64(amount/r.status().Plan.Prices.EgressGiB) << 30})
	r.ok(r.Watch(r.Context()))
}

func (r *rig) wantMetered(seconds int64) {
	r.Helper()
	if got := r.stripe.Metered(r.customer(), billing.MeterCPU); got != seconds {
		r.Fatalf("Stripe has %d vCPU-seconds, want %d", got, seconds)
	}
}

func (r *rig) failEvents(how stripetest.Fault) {
	r.stripe.Fail(func(request *http.Request) stripetest.Fault {
		if strings.HasSuffix(request.URL.Path, "/meter_events") {
			return how
		}
		return stripetest.None
	})
}

// problems returns what Reconcile finds wrong.
func (r *rig) problems() (found []string) {
	r.Helper()
	for _, c := range must(r.Reconcile(r.Context(), ""))(r) {
		if c.Problem != "" {
			found = append(found, c.Problem)
		}
	}
	return found
}

func want[T any](t testing.TB, what string, got, wanted T) {
	t.Helper()
	if diff := cmp.Diff(wanted, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func wantCode(t testing.TB, err error, code string) {
	t.Helper()
	if err == nil || fault.From(err).Code != code {
		t.Fatalf("got %v, want the code %s", err, code)
	}
}
