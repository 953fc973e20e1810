package billing

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/billing/internal/queries"
	"paddock/tenants/billing/stripeapi"
	"paddock/tenants/fault"
	"paddock/tenants/idempotency"
	"paddock/tenants/quota"
)

const (
	maxURLBytes = 2048
	// checkoutWait is when Stripe is read after a Checkout begins, in case its webhook is lost.
	checkoutWait = 10 * time.Minute
)

// Checkout returns the address of Stripe's page on which the caller's tenant subscribes to a plan.
// Its periods are the months in UTC.
func (s *Service) Checkout(ctx context.Context, caller tenants.Caller, key idempotency.Key, plan tenants.Plan, returnURL string) (string, error) {
	entry := audit.Entry{Action: "billing.checkout", Target: string(plan)}
	return s.page(ctx, caller, key, entry, returnURL, func(customer string) (string, error) {
		terms, err := quota.TermsOf(ctx, s.config.DB.System(), caller.Tenant)
		if err != nil {
			return "", err
		}
		wanted, err := quota.FindPlan(ctx, s.config.DB.System(), plan)
		if err != nil {
			return "", err
		} else if !maySubscribe(terms.Plan, wanted) {
			return "", fault.Invalidf("the plan %s is not sold through Checkout; ask the operator", plan)
		}
		if present, err := s.config.Stripe.Subscriptions(ctx, customer); err != nil {
			return "", stripeFault(err)
		} else if len(present) > 0 {
			return "", fault.New(fault.Conflict, "already_subscribed", "this account has a subscription; manage it in the billing portal")
		}
		_, anchor := monthOf(s.now())
		address, err := s.config.Stripe.Checkout(ctx, customer, offerOf(wanted), anchor, returnURL)
		if err != nil {
			return "", stripeFault(err)
		}
		return address, s.system().RefreshBy(ctx, queries.RefreshByParams{TenantID: caller.Tenant, At: s.now().Add(checkoutWait)})
	})
}

// Portal returns the address of Stripe's page on which the caller's tenant pays, changes cards and cancels.
func (s *Service) Portal(ctx context.Context, caller tenants.Caller, key idempotency.Key, returnURL string) (string, error) {
	entry := audit.Entry{Action: "billing.portal", Target: "stripe"}
	return s.page(ctx, caller, key, entry, returnURL, func(customer string) (string, error) {
		address, err := s.config.Stripe.Portal(ctx, customer, returnURL)
		return address, stripeFault(err)
	})
}

// page opens one of Stripe's pages. One that is never visited has no effect, so a repeated
// request opens another, and is given the first.
func (s *Service) page(ctx context.Context, caller tenants.Caller, key idempotency.Key, entry audit.Entry, returnURL string,
	open func(customer string) (string, error),
) (address string, err error) {
	if err := s.allow(ctx, caller, tenants.BillingWrite, entry.Action); err != nil {
		return "", err
	}
	defer func() { err = s.config.Audit.Refused(ctx, caller, entry.Action, entry.Target, err) }()
	if s.config.Stripe == nil {
		return "", errNoStripe()
	}
	if back, err := url.Parse(returnURL); err != nil || back.Host == "" || (back.Scheme != "https" && back.Scheme != "http") || len(returnURL) > maxURLBytes {
		return "", fault.Invalidf("return_url must be an http or https URL of at most %d bytes", maxURLBytes)
	}
	customer, err := s.customer(ctx, caller.Tenant)
	if err != nil {
		return "", stripeFault(err)
	}
	address, failure := open(customer)
	err = s.config.DB.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) error {
		claim, err := idempotency.Claim(ctx, tx, caller, key, entry.Action)
		switch {
		case err != nil:
			return err
		case claim.Replay:
			first, err := s.config.Sealer.Open(nil, nil, claim.Reply, []byte(caller.Tenant))
			address = string(first)
			return err
		case failure != nil:
			return failure
		}
		if err := idempotency.SaveReply(ctx, tx, caller, key, s.config.Sealer.Seal(nil, nil, []byte(address), []byte(caller.Tenant))); err != nil {
			return err
		}
		return audit.Append(ctx, tx, caller, entry)
	})
	return address, err
}

// Invoices returns the newest final invoices of the caller's tenant, from Stripe. Without Stripe there are none.
func (s *Service) Invoices(ctx context.Context, caller tenants.Caller) ([]stripeapi.Invoice, error) {
	if err := s.allow(ctx, caller, tenants.UsageRead, "billing.read"); err != nil || s.config.Stripe == nil {
		return nil, err
	}
	account, err := orZero(s.system().GetAccount(ctx, caller.Tenant))
	if err != nil || account.CustomerID == nil {
		return nil, err
	}
	invoices, err := s.config.Stripe.Invoices(ctx, *account.CustomerID, MaxInvoices)
	return invoices, stripeFault(err)
}

// Refresh reads the subscription now, for a person who has come back from one of Stripe's pages before its webhook.
func (s *Service) Refresh(ctx context.Context, caller tenants.Caller) error {
	if err := s.allow(ctx, caller, tenants.BillingWrite, "billing.read"); err != nil || s.config.Stripe == nil {
		return err
	}
	err := s.leased(ctx, caller.Tenant, func(ctx context.Context, t *turn) error { return t.refresh(ctx) })
	if errors.Is(err, ErrBusy) {
		return nil
	}
	return stripeFault(err)
}

func errNoStripe() error {
	return fault.New(fault.Conflict, "payments_off", "this installation takes no payments: it has no --stripe-key")
}

// stripeFault keeps Stripe's own words, which may tell of the operator's account, for the log.
func stripeFault(err error) error {
	if _, ours := errors.AsType[*fault.Error](err); ours || err == nil {
		return err
	}
	if errors.Is(err, stripeapi.ErrNotSetUp) {
		return fault.New(fault.Conflict, "payments_not_set_up", "payments are not set up yet: the operator must run paddock admin billing setup").Because(err)
	}
	return fault.New(fault.Unavailable, "stripe_unavailable", "Stripe could not be asked; try again in a minute").Because(err)
}
