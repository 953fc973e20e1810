package roles

import (
	"context"
)

// BillingOptions are the settings of Stripe.
type BillingOptions struct{}

func (s *Server) openBilling(context.Context, ServerOptions) error { return nil }

func (s *Server) startBillingJobs(ServerOptions) {}
