package billing

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"paddock/tenants/billing/internal/queries"
	"paddock/tenants/billing/stripeapi"
	"paddock/tenants/fault"
)

// Webhook takes a notice from Stripe. Once it returns nil, the customer's state will be read again.
func (s *Service) Webhook(ctx context.Context, payload []byte, signature string) error {
	if s.config.Stripe == nil {
		return errNoStripe()
	}
	customer, err := stripeapi.WebhookCustomer(payload, signature, s.config.WebhookSecret)
	if err != nil || s.config.WebhookSecret == "" {
		return fault.New(fault.Invalid, "invalid_webhook", "the event is malformed, over five minutes old, or not signed with --stripe-webhook-secret").Because(err)
	}
	return s.config.DB.AsSystem(ctx, func(tx pgx.Tx) error {
		tenant, err := queries.New(tx).Notice(ctx, &customer)
		switch {
		case errors.Is(err, pgx.ErrNoRows): // the Stripe account may sell other things too
			return nil
		case err != nil || s.config.Jobs == nil:
			return err
		}
		return s.config.Jobs.Add(ctx, tx, syncJob{tenant})
	})
}
