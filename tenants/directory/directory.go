// Package directory makes, lists and governs tenants. It acts as the operator, across
// tenants, so no tenant's request may reach it.
package directory

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/directory/internal/queries"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/keys"
	"paddock/tenants/quota"
)

// MaxNameBytes is the longest name that a tenant may have.
const MaxNameBytes = 128

// Directory is the set of tenants.
type Directory struct{ db *db.DB }

// New returns the directory kept in database.
func New(database *db.DB) *Directory { return &Directory{db: database} }

// Create makes a tenant and its first key, which has every scope, in one
// audited transaction. An empty plan is the free one. A name that is taken is a
// Conflict fault.
func (d *Directory) Create(ctx context.Context, name string, plan tenants.Plan) (tenants.Tenant, keys.Created, error) {
	var tenant tenants.Tenant
	var key keys.Created
	err := d.db.AsSystem(ctx, func(tx pgx.Tx) (err error) {
		if tenant, err = insert(ctx, tx, name, plan); err != nil {
			return err
		}
		key, err = keys.Issue(ctx, tx, tenants.Operator(tenant.ID), keys.Spec{Name: "first key"})
		return err
	})
	if err != nil {
		return tenants.Tenant{}, keys.Created{}, err
	}
	return tenant, key, nil
}

// Ensure returns the tenant of that name, and makes it, with no key, if there
// is none. A tenant that exists keeps its plan.
func (d *Directory) Ensure(ctx context.Context, name string, plan tenants.Plan) (tenants.Tenant, error) {
	var tenant tenants.Tenant
	err := d.db.AsSystem(ctx, func(tx pgx.Tx) (err error) {
		if tenant, err = insert(ctx, tx, name, plan); !fault.Is(err, fault.Conflict) {
			return err
		}
		row, err := queries.New(tx).ByName(ctx, name)
		tenant = fromRow(row)
		return err
	})
	return tenant, err
}

// AddKey makes a further key for a tenant, with every scope.
func (d *Directory) AddKey(ctx context.Context, tenant id.Tenant, name string) (keys.Created, error) {
	operator := tenants.Operator(tenant)
	var key keys.Created
	err := d.db.InTenant(ctx, operator.Scope(), func(tx pgx.Tx) (err error) {
		key, err = keys.Issue(ctx, tx, operator, keys.Spec{Name: name})
		return err
	})
	return key, err
}

// List returns tenants, newest first.
func (d *Directory) List(ctx context.Context, page tenants.PageRequest) (tenants.Page[tenants.Tenant], error) {
	window, err := page.Window()
	if err != nil {
		return tenants.Page[tenants.Tenant]{}, err
	}
	rows, err := queries.New(d.db.System()).List(ctx,
		queries.ListParams{BeforeTime: window.Time, BeforeID: window.ID, Size: window.Fetch()})
	found := make([]tenants.Tenant, len(rows))
	for i, row := range rows {
		found[i] = fromRow(row)
	}
	return tenants.NewPage(window, found, func(t tenants.Tenant) (time.Time, string) { return t.CreatedAt, string(t.ID) }), err
}

func insert(ctx context.Context, tx pgx.Tx, name string, plan tenants.Plan) (tenants.Tenant, error) {
	plan = cmp.Or(plan, tenants.Free)
	if err := checkName(name); err != nil {
		return tenants.Tenant{}, err
	}
	if _, err := quota.FindPlan(ctx, tx, plan); err != nil {
		return tenants.Tenant{}, err
	}
	row, err := queries.New(tx).Insert(ctx, queries.InsertParams{ID: id.New[id.Tenant](), Name: name, Plan: string(plan)})
	if errors.Is(err, pgx.ErrNoRows) {
		return tenants.Tenant{}, fault.New(fault.Conflict, "tenant_exists", "a tenant named %q already exists", name)
	}
	if err != nil {
		return tenants.Tenant{}, err
	}
	return fromRow(row), audit.Append(ctx, tx, tenants.Operator(row.ID), audit.Entry{Action: "tenant.create", Target: string(row.ID)})
}

func checkName(name string) error {
	if name == "" || name != strings.TrimSpace(name) {
		return fault.Invalidf("a tenant's name must not be empty, nor begin or end with a space")
	}
	return tenants.CheckName("a tenant's name", name, MaxNameBytes)
}

func fromRow(row queries.Tenant) tenants.Tenant {
	return tenants.Tenant{ID: row.ID, Name: row.Name, Plan: tenants.Plan(row.Plan), CreatedAt: row.CreatedAt}
}
