package usage

import (
	"context"
	"time"

	"paddock/tenants/id"
	"paddock/tenants/usage/internal/queries"
)

// Between sums the ledger's rows that begin at from or later, and before to. Stretches
// that meet at any instant share no row and miss none.
func Between(ctx context.Context, conn Conn, tenant id.Tenant, from, to time.Time) (Totals, error) {
	first, last := from.Add(time.Hour-time.Nanosecond).Truncate(time.Hour), to.Truncate(time.Hour)
	if first.After(last) {
		first, last = to, to
	}
	r, err := queries.New(conn).Between(ctx, queries.BetweenParams{TenantID: tenant, FromTime: from, FirstHour: first, LastHour: last, ToTime: to})
	return Totals{r.VcpuMs, r.CpuUsedMs, r.MemoryMibMs, r.StorageKibS, r.EgressBytes}, err
}
