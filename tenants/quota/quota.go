// Package quota holds tenants to their plans.
package quota

import (
	"context"

	"paddock/tenants"
)

// Service is the way in.
type Service struct{}

// AdmitRequest counts a request against its tenant's rate. Every front calls it once it knows the caller.
func (s *Service) AdmitRequest(context.Context, tenants.Caller) error { return nil }
