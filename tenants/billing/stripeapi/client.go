// Package stripeapi is every call that Paddock makes to Stripe, in Paddock's own terms.
// It keeps no state and never retries: what a failure means is for its caller to decide.
package stripeapi

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/stripe/stripe-go/v76"
	"github.com/stripe/stripe-go/v76/client"

	"paddock/tenants/id"
)

// CallTimeout bounds one request.
const CallTimeout = 20 * time.Second

// The keys of the metadata by which Paddock knows its objects.
const (
	tenantKey = "paddock_tenant"
	planKey   = "paddock_plan"
	usedKey   = "paddock_used"
	ownerKey  = "paddock"
)

const currency = "usd"

// Client calls one Stripe account. It is safe for concurrent use.
type Client struct{ api *client.API }

// New returns a client. An empty url is Stripe's own.
func New(key, url string) *Client {
	config := &stripe.BackendConfig{
		HTTPClient: &http.Client{Timeout: CallTimeout}, MaxNetworkRetries: new(int64(0)),
		EnableTelemetry: new(false), LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	}
	if url != "" {
		config.URL = &url
	}
	backend := stripe.GetBackendWithConfig(stripe.APIBackend, config)
	return &Client{client.New(key, &stripe.Backends{API: backend, Connect: backend, Uploads: backend})}
}

// Refused reports whether Stripe answered that it did not carry out the call.
// After any other error, nobody knows whether it did.
func Refused(err error) bool {
	answer, ok := errors.AsType[*stripe.Error](err)
	return ok && answer.HTTPStatusCode >= 400 && answer.HTTPStatusCode < 500 && answer.HTTPStatusCode != http.StatusConflict
}

func missing(err error) bool {
	answer, ok := errors.AsType[*stripe.Error](err)
	return ok && answer.HTTPStatusCode == http.StatusNotFound
}

func read(ctx context.Context) stripe.Params { return stripe.Params{Context: ctx} }

func list(ctx context.Context) stripe.ListParams {
	return stripe.ListParams{Context: ctx, Limit: new(int64(100))}
}

// write carries an idempotency key. Stripe replays even a 500 to a repeated key, so no key is used for long.
func write(ctx context.Context, key string) stripe.Params {
	return stripe.Params{Context: ctx, IdempotencyKey: &key}
}

// CreateCustomer returns the ID of a new customer. Calls within one hour make the same one.
func (c *Client) CreateCustomer(ctx context.Context, tenant id.Tenant, name string, now time.Time) (string, error) {
	customer, err := c.api.Customers.New(&stripe.CustomerParams{
		Params: write(ctx, "customer-"+string(tenant)+now.UTC().Format("-2006010215")),
		Name:   &name, Metadata: map[string]string{tenantKey: string(tenant)},
	})
	return customer.ID, err
}
