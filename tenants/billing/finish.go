package billing

import (
	"context"
	"fmt"

	"paddock/tenants/id"
)

// Flush keeps a closing tenant from subscribing, sends all its usage, and reports whether it has a subscription.
// If so, call Cancel once SettleTime has passed.
func (s *Service) Flush(ctx context.Context, tenant id.Tenant) (subscribed bool, err error) {
	account, err := orZero(s.system().GetAccount(ctx, tenant))
	switch {
	case err != nil || account.CustomerID == nil:
		return false, err
	case s.config.Stripe == nil && account.SubscriptionID != "":
		return true, errNoStripe()
	case s.config.Stripe == nil:
		return false, nil
	}
	err = s.leased(ctx, tenant, func(ctx context.Context, t *turn) error {
		if err := s.config.Stripe.ExpireCheckouts(ctx, *t.account.CustomerID); err != nil {
			return fmt.Errorf("ending open Checkouts: %w", err)
		}
		err := t.sync(ctx, true)
		subscribed = t.account.SubscriptionID != ""
		return err
	})
	return subscribed, err
}

// Cancel ends a closing tenant's subscription, and has its last usage invoiced. The customer and its invoices stay in Stripe.
func (s *Service) Cancel(ctx context.Context, tenant id.Tenant) error {
	if s.config.Stripe == nil {
		return errNoStripe()
	}
	return s.leased(ctx, tenant, func(ctx context.Context, t *turn) error {
		if err := t.refresh(ctx); err != nil || t.account.SubscriptionID == "" {
			return err
		}
		return s.config.Stripe.Cancel(ctx, t.account.SubscriptionID, true)
	})
}
