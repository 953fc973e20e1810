package quota

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota/internal/queries"
)

const planVersion = 1

// Plan is what a tenant may have, and what it pays. Do not change its Limits in place.
type Plan struct {
	Name  tenants.Plan `json:"name"`
	Title string       `json:"title"`
	// SelfServe says that a tenant may subscribe to it without the operator.
	SelfServe     bool     `json:"self_serve"`
	MonthlyFee    Money    `json:"monthly_fee"` // in whole cents
	MonthlyCredit Money    `json:"monthly_credit"`
	CPU           CPUBasis `json:"cpu"`
	Prices        Prices   `json:"prices"`
	Limits        Limits   `json:"limits"`
}

// CPUBasis says which CPU time a plan bills.
type CPUBasis string

// The bases.
const (
	CPUReserved CPUBasis = "reserved"
	CPUUsed     CPUBasis = "used"
)

// Prices are what one unit of each meter costs.
type Prices struct {
	VCPUSecond      Money `json:"vcpu_second"`
	MemoryGiBSecond Money `json:"memory_gib_second"`
	StorageGiBHour  Money `json:"storage_gib_hour"`
	EgressGiB       Money `json:"egress_gib"`
}

var defaultPrices = Prices{VCPUSecond: 14_000, MemoryGiBSecond: 4_500, StorageGiBHour: 100_000, EgressGiB: Cent}

type storedPlan struct {
	Version int `json:"version"`
	Plan
}

//go:embed plans.yaml
var defaultFile []byte

var defaultPlans = sync.OnceValue(func() []Plan {
	plans, err := parsePlans(defaultFile, nil)
	if err != nil {
		panic(err)
	}
	return plans
})

// DefaultPlans returns the built-in plans: free, pro and enterprise.
func DefaultPlans() []Plan { return slices.Clone(defaultPlans()) }

// StorePlans makes plans those of every server and command on the database. It
// refuses to drop one that a tenant is on.
func StorePlans(ctx context.Context, database *db.DB, plans []Plan) error {
	return database.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		if err := q.LockPlans(ctx); err != nil {
			return err
		}
		used, err := q.PlansInUse(ctx)
		if err != nil {
			return err
		}
		for _, name := range used {
			if _, err := findPlan(plans, tenants.Plan(name)); err != nil {
				return fmt.Errorf("tenants are on the plan %q, which is not in the file given with --plans; put it there, or move them first", name)
			}
		}
		if err := q.DeletePlans(ctx); err != nil {
			return err
		}
		for i, plan := range plans {
			document, err := json.Marshal(storedPlan{planVersion, plan})
			if err != nil {
				return err
			}
			if err := q.InsertPlan(ctx, queries.InsertPlanParams{Name: string(plan.Name), Position: int32(i), Document: document}); err != nil {
				return err
			}
		}
		return nil
	})
}

// Plans returns every plan, the built-in ones first.
func Plans(ctx context.Context, conn Conn) ([]Plan, error) {
	documents, err := queries.New(conn).ListPlans(ctx)
	if err != nil || len(documents) == 0 {
		return DefaultPlans(), err
	}
	plans := make([]Plan, len(documents))
	for i, document := range documents {
		if plans[i], err = decodePlan("", document); err != nil {
			return nil, err
		}
	}
	return plans, nil
}

// FindPlan returns a plan, or an Invalid fault that lists the plans.
func FindPlan(ctx context.Context, conn Conn, name tenants.Plan) (Plan, error) {
	plans, err := Plans(ctx, conn)
	if err != nil {
		return Plan{}, err
	}
	return findPlan(plans, name)
}

func findPlan(plans []Plan, name tenants.Plan) (Plan, error) {
	var names []tenants.Plan
	for _, plan := range plans {
		if plan.Name == name {
			return plan, nil
		}
		names = append(names, plan.Name)
	}
	return Plan{}, fault.Invalidf("%.64q is not a plan; the plans are %s", name, join(names))
}

// decodePlan falls back on the built-in plan of that name if none is stored.
func decodePlan(name string, document []byte) (Plan, error) {
	if document == nil {
		return findPlan(defaultPlans(), tenants.Plan(name))
	}
	var stored storedPlan
	if err := json.Unmarshal(document, &stored); err != nil || stored.Version != planVersion {
		return Plan{}, fmt.Errorf("a stored plan is not in format %d; it may be from a newer release", planVersion)
	}
	return stored.Plan, nil
}

// SetPlan moves a tenant to a plan, within a transaction of the system role. Its
// overrides stay, and so do sandboxes beyond the new limits. The caller audits it.
func SetPlan(ctx context.Context, tx pgx.Tx, tenant id.Tenant, plan tenants.Plan) error {
	if _, err := FindPlan(ctx, tx, plan); err != nil {
		return err
	}
	return found(queries.New(tx).SetPlan(ctx, queries.SetPlanParams{ID: tenant, Plan: string(plan)}))
}

func found(rows int64, err error) error {
	if err == nil && rows == 0 {
		return fault.Missing("tenant")
	}
	return err
}
