package e2e

import (
	"errors"
	"testing"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/tenants"
)

func init() {
	routeSets = append(routeSets, routeSet{
		objects: func(t *testing.T, maker *stack.Tenant, ids, _ map[string]string) {
			stack.Eventually(t, "the sandbox has usage", func() error {
				if stack.Must(maker.Usage(t.Context(), client.UsageQuery{SandboxID: ids["sandbox"]}))(t).Ledger == (wire.LedgerUnits{}) {
					return errors.New("it has none")
				}
				return nil
			})
		},
		cases: []routeCase{
			{call: "GET /v1/usage?sandbox_id={sandbox}", scope: tenants.UsageRead, shows: "vcpu_seconds"},
			{call: "GET /v1/usage?group_by=sandbox&from=2020-01-01T00:00:00Z", scope: tenants.UsageRead, reach: ownList, shows: "{sandbox}"},
			{call: "GET /v1/usage/export?group_by=sandbox&from=2020-01-01T00:00:00Z", scope: tenants.UsageRead, reach: ownList, shows: "{sandbox}"},
			{call: "GET /v1/quota", scope: tenants.UsageRead, reach: ownName, shows: `"name":"sandboxes"`},
		},
	})
}
