package rig

import (
	"path/filepath"
	"testing"
	"time"

	"paddock/fleet/nodes"
	"paddock/infra/postgres/pgtest"
	"paddock/infra/roles"
	"paddock/tenants/billing"
)

// This holds the copied rows to what a server expects, and takes brief heartbeats through the real RPC.
func TestAServerFindsNothingAmissInASimulatedFleet(t *testing.T) {
	pgtest.Require(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, size := t.Context(), FleetSize{Workers: 10, Sandboxes: 80}
	fleet, err := StartFleet(ctx, filepath.Join(t.TempDir(), "fleet"), roles.ServerOptions{
		AuditRetention: time.Hour, EgressLogRetention: time.Hour, LostAfter: nodes.DefaultLostAfter, Billing: roles.BillingOptions{Grace: billing.DefaultGrace},
	}, size)
	check(err)
	defer func() { check(fleet.Close()) }()
	caller, err := fleet.NewTenant(ctx)
	check(err)
	_, err = Create(ctx, caller)
	check(err)
	check(Await(ctx, "brief heartbeats", func() (bool, error) {
		traffic := fleet.Traffic()
		return traffic.Brief >= int64(size.Workers) || traffic.Heartbeats > 100, nil
	}))
	if running, err := fleet.Running(ctx); running != size.Sandboxes+2 || err != nil || fleet.Traffic().Failures > 0 || fleet.Traffic().Brief == 0 {
		t.Errorf("%d sandboxes run (%v), after %+v", running, err, fleet.Traffic())
	}
}
