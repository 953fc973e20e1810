package usage

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/quota"
	"paddock/tenants/usage/internal/queries"
)

// MaxCostliest is how many sandboxes, and how many labels, Costliest names.
const MaxCostliest = 10

// Costliest returns the sandboxes and the labels, as NAME=VALUE, that cost most on the tenant's present
// plan in the hours that begin from one time and before another. A sandbox counts toward each of its labels.
func (s *Service) Costliest(ctx context.Context, caller tenants.Caller, from, to time.Time) (sandboxes, labels []Row, err error) {
	if err := s.audit.Require(ctx, caller, tenants.UsageRead, "usage.read", ""); err != nil {
		return nil, nil, err
	}
	err = s.db.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) error {
		terms, err := quota.TermsOf(ctx, tx, caller.Tenant)
		if err != nil {
			return err
		}
		prices := terms.Plan.Prices
		params := queries.CostliestParams{
			FromTime: from, ToTime: to, Size: MaxCostliest,
			Vcpu: float64(prices.VCPUSecond) / PerVCPUSecond, Memory: float64(prices.MemoryGiBSecond) / PerMemoryGiBSecond,
			Storage: float64(prices.StorageGiBHour) / PerStorageGiBHour, Egress: float64(prices.EgressGiB) / PerEgressGiB,
		}
		if terms.Plan.CPU == quota.CPUUsed {
			params.Vcpu, params.CpuUsed = 0, params.Vcpu
		}
		if sandboxes, err = rank(ctx, tx, params); err != nil {
			return err
		}
		params.ByLabel = true
		labels, err = rank(ctx, tx, params)
		return err
	})
	return sandboxes, labels, err
}

func rank(ctx context.Context, tx pgx.Tx, params queries.CostliestParams) ([]Row, error) {
	found, err := queries.New(tx).Costliest(ctx, params)
	rows := make([]Row, len(found))
	for i, r := range found {
		rows[i] = Row{params.FromTime, r.Name, Totals{r.VcpuMs, r.CpuUsedMs, r.MemoryMibMs, r.StorageKibS, r.EgressBytes}}
	}
	return rows, err
}
