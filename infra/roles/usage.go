package roles

import (
	"context"
)

// PlanOptions say what tenants may have.
type PlanOptions struct{}

func (s *Server) openQuota(context.Context, ServerOptions) error { return nil }

func (s *Server) openUsage(context.Context, ServerOptions) error { return nil }

func (s *Server) startUsageJobs(ServerOptions) {}
