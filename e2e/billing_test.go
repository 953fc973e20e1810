package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/tenants"
	"paddock/tenants/billing"
	"paddock/tenants/billing/stripeapi"
	"paddock/tenants/billing/stripetest"
)

func init() {
	const read, write, own = tenants.UsageRead, tenants.BillingWrite, ownName
	routeSets = append(routeSets, routeSet{cases: []routeCase{
		{call: "PUT /v1/billing/cap", body: `{"cap_usd":"123.45"}`, scope: write, reach: own, shared: true, shows: `"cap_usd":"123.45"`, action: "billing.cap", target: "$123.45"},
		{call: "GET /v1/billing", scope: read, reach: own, shared: true, shows: `"cap_usd":"123.45"`},
		{call: "DELETE /v1/billing/cap", scope: write, reach: own, shared: true, shows: `"cap_usd":null`, action: "billing.cap", target: "none"},
		{
			call: "POST /v1/billing/checkout", body: `{"plan":"pro"}`, otherBody: `{"plan":"pro","return_url":"https://example.com/"}`,
			scope: write, reach: own, shared: true, shows: "/checkout/", action: "billing.checkout", target: "pro",
		},
		{
			call: "POST /v1/billing/portal", body: `{}`, otherBody: `{"return_url":"https://example.com/"}`,
			scope: write, reach: own, shared: true, shows: "/portal/", action: "billing.portal", target: "stripe",
		},
		{call: "GET /v1/billing/invoices", scope: read, reach: own, shared: true, shows: "items"},
	}})
}

// One sandbox's life, from Checkout through the cap to the tenant's deletion.
func TestATenantSubscribesMeetsItsCapAndIsDeleted(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), stack.Shared(t)
	w := newWitness(t, cluster, wire.CreateSandbox{})
	tenant := w.tenant
	stack.Must(tenant.PutSecret(ctx, "TOKEN", client.SecretScope{}, wire.PutSecret{Value: "a value to destroy"}))(t)
	stack.Must(tenant.PutEgressProfile(ctx, "mine", wire.EgressRules{Allow: []wire.EgressRule{{Host: "example.test"}}}))(t)

	cluster.Stripe.Subscribe(strings.TrimSpace(string(stack.Must(tenant.CLI(t, "billing", "subscribe", "pro").Output())(t))))
	customer := cluster.Stripe.Customer(tenant.ID)
	payload, signature := stripetest.Webhook("checkout.session.completed", customer)
	for signed, want := range map[string]int{"t=1,v1=00": http.StatusBadRequest, signature: http.StatusOK} {
		if reply := tenant.As("").Do(t, http.MethodPost, "/stripe/webhook", string(payload), stripeapi.SignatureHeader, signed); reply.Status != want {
			t.Fatalf("the webhook got %d %s, want %d", reply.Status, reply.Body, want)
		}
	}
	stack.Eventually(t, "the tenant has subscribed", func() error {
		if status := stack.Must(tenant.Billing(ctx))(t); status.Plan != "pro" || !status.Subscribed {
			return fmt.Errorf("its status is %+v", status)
		}
		return nil
	})

	stack.Must(tenant.SetCap(ctx, "5"))(t)
	const gibs = 1600 // of egress, which cost $16
	stack.Must(cluster.DB.Exec(ctx, "INSERT INTO usage_ledger VALUES ($1, gen_random_uuid(), now(), now(), 0, 0, 0, 0, $2)", tenant.ID, gibs<<30))(t)
	tenant.AwaitState(t, w.id, wire.Suspended)
	_, err := tenant.Wake(ctx, w.id, wire.Wake{})
	expectCode(t, err, "spending_cap_reached")
	if shown := stack.Must(tenant.CLI(t, "billing", "cap", "100").Output())(t); !bytes.Contains(shown, []byte("$100.00")) {
		t.Errorf("paddock billing cap printed\n%s", shown)
	}
	w.wake(t)
	tenant.Sh(t, w.id, "sleep 1") // Stripe is sent only whole seconds
	w.checkpoint(t, "")
	cluster.AdminBilling(t, "reconcile", tenant.ID)

	secrets := func() []string { return filesNamed(t, cluster.ServerData, tenant.ID) }
	if len(secrets()) < 2 {
		t.Fatalf("the secret and the snapshot key should be among %v", secrets())
	}
	traces := slices.Concat(w.stored(t, ""), w.cached(t))
	remove := []string{"admin", "tenant", "delete", tenant.ID, "--database-url", cluster.DatabaseURL}
	if output, err := stack.Command(ctx, t, remove...).CombinedOutput(); err == nil || !bytes.Contains(output, []byte("--confirm")) {
		t.Fatalf("a delete that was not confirmed gave %v: %s", err, output)
	}
	stack.Output(t, append(remove, "--confirm", w.query(t, "SELECT name FROM tenants WHERE id = $1")[0])...)
	_, err = tenant.Sandbox(ctx, w.id)
	expectCode(t, err, "tenant_closing")
	stack.Eventually(t, "the last usage is sent", func() error {
		// This skips the wait for Stripe's totals.
		if stack.Must(cluster.DB.Exec(ctx, "UPDATE closures SET due_at = now() WHERE tenant = $1 AND step = 'invoicing'", tenant.ID))(t).RowsAffected() == 0 {
			return errors.New("it is not")
		}
		return nil
	})
	stack.Output(t, append(remove, "--wait")...)

	if egress, cpu := cluster.Stripe.Metered(customer, billing.MeterEgress), cluster.Stripe.Metered(customer, billing.MeterCPU); egress != gibs || cpu == 0 {
		t.Errorf("Stripe has %d GiB of egress and %d vCPU-seconds", egress, cpu)
	}
	if left := cluster.Stripe.Subscriptions(customer); left > 0 || len(secrets()) > 0 {
		t.Errorf("%d subscriptions are left, and the files %v", left, secrets())
	}
	stack.Eventually(t, "the tenant's bytes are gone", func() error {
		for _, path := range traces {
			if _, err := os.Stat(path); err == nil {
				return fmt.Errorf("%s is left", path)
			}
		}
		return nil
	})
	rows, _ := cluster.DB.Query(ctx, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename NOT IN ('closures', 'bucket_objects')")
	for _, table := range stack.Must(pgx.CollectRows(rows, pgx.RowTo[string]))(t) {
		if cluster.Count(t, "SELECT count(*) FROM "+table+" AS r WHERE strpos(r::text, $1) > 0", tenant.ID) > 0 {
			t.Errorf("%s still names the tenant", table)
		}
	}
}

// filesNamed returns the files of a server's secret store whose path has a word in it.
func filesNamed(t *testing.T, serverData, word string) (found []string) {
	expectNoError(t, filepath.WalkDir(filepath.Join(serverData, "secrets"), func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(path, word) {
			found = append(found, path)
		}
		return nil
	}))
	return found
}
