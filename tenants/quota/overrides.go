package quota

import (
	"context"
	"encoding/json"
	"maps"

	"github.com/jackc/pgx/v5"

	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota/internal/queries"
)

// Override gives a tenant limits of its own, and returns those in reset to its
// plan's, within a transaction of the system role. The caller audits it.
func Override(ctx context.Context, tx pgx.Tx, tenant id.Tenant, set Limits, reset []Limit) error {
	terms, err := Lock(ctx, tx, tenant)
	if err != nil {
		return err
	}
	for limit, value := range set {
		if err := limit.check(value); err != nil {
			return fault.Invalidf("%s", err)
		}
	}
	maps.Copy(terms.Overrides, set)
	for _, limit := range reset {
		if err := limit.check(Unlimited); err != nil {
			return fault.Invalidf("%s", err)
		}
		delete(terms.Overrides, limit)
	}
	overrides, err := json.Marshal(terms.Overrides)
	if err != nil {
		return err
	}
	return queries.New(tx).SetOverrides(ctx, queries.SetOverridesParams{TenantID: tenant, Overrides: overrides})
}
