package main

import (
	"github.com/spf13/pflag"

	"paddock/infra/roles"
	"paddock/tenants/billing"
)

func billingFlags(flags *pflag.FlagSet, o *roles.BillingOptions) {
	stripeFlags(flags, o)
	flags.StringVar(&o.WebhookSecret, "stripe-webhook-secret", "", "the signing `secret` of Stripe's webhook; prefer the variable")
	o.Grace = billing.DefaultGrace
	flags.Var((*duration)(&o.Grace), "payment-grace", "how long a payment may be overdue before sandboxes are suspended")
}

func stripeFlags(flags *pflag.FlagSet, o *roles.BillingOptions) {
	flags.StringVar(&o.Key, "stripe-key", "", "Stripe's secret `key`; prefer the variable (default: nobody is charged)")
	flags.StringVar(&o.URL, "stripe-url", "", "the `URL` of a proxy or a mock, in place of Stripe's own")
}
