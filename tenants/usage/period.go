package usage

import (
	"context"
	"time"

	"paddock/tenants/db"
	"paddock/tenants/usage/internal/queries"
)

const (
	// Workers report every periodStep for each sandboxesPerStep in the fleet, up to maxPeriod.
	periodStep       = 10 * time.Second
	sandboxesPerStep = 15_000
	maxPeriod        = 50 * time.Second
)

// ReportPeriod returns how often workers should report the runs that go on. Each report is
// a row of the ledger for each sandbox, so a large fleet reports less often.
func ReportPeriod(ctx context.Context, database *db.DB) (time.Duration, error) {
	live, err := queries.New(database.System()).LiveSandboxes(ctx)
	if err != nil {
		return 0, err
	}
	return min(time.Duration(1+live/sandboxesPerStep)*periodStep, maxPeriod), nil
}
