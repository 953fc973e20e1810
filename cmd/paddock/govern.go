package main

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"paddock/api"
	"paddock/api/wire"
	"paddock/tenants"
	"paddock/tenants/directory"
	"paddock/tenants/quota"
)

// A governing changes the tenant that by acts in. args are those after the tenant's.
type governing func(ctx context.Context, all *directory.Directory, by tenants.Caller, args []string) error

// withTenant makes change, which may be nil, to the tenant that the first argument names, and then shows that tenant.
func withTenant(cmd *cobra.Command, change governing) *cobra.Command {
	out := newPrinter(cmd)
	type shown struct {
		ID   string `json:"id"`
		Name string `json:"name"`
		wire.Quota
	}
	return withDirectory(cmd, func(all *directory.Directory, args []string) error {
		tenant, err := all.Find(cmd.Context(), args[0])
		if err == nil && change != nil {
			err = change(cmd.Context(), all, tenants.Operator(tenant.ID), args[1:])
		}
		if err != nil {
			return err
		}
		status, err := all.Status(cmd.Context(), tenant.ID)
		if err != nil {
			return err
		}
		result := shown{string(tenant.ID), tenant.Name, api.QuotaOnWire(status)}
		return out.print(result, append([][]string{{"id", result.ID}, {"name", result.Name}}, quotaRows(result.Quota)...)...)
	})
}

func newTenantShowCommand() *cobra.Command {
	return withTenant(&cobra.Command{Use: "show TENANT", Short: "Show the plan, holds, limits and use of a tenant, by ID or name", Args: exactly(1)}, nil)
}

func newTenantFreezeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "freeze TENANT", Short: "Shut out a tenant's keys and members, and suspend its sandboxes", Args: exactly(1)}
	return withTenant(cmd, func(ctx context.Context, all *directory.Directory, by tenants.Caller, _ []string) error {
		return all.Freeze(ctx, by)
	})
}

func newTenantThawCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "thaw TENANT", Short: "Undo a freeze; the tenant wakes its sandboxes itself", Args: exactly(1)}
	return withTenant(cmd, func(ctx context.Context, all *directory.Directory, by tenants.Caller, _ []string) error {
		return all.Thaw(ctx, by)
	})
}

func newTenantPlanCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "plan TENANT PLAN", Short: "Move a tenant to a plan", Args: exactly(2)}
	return withTenant(cmd, func(ctx context.Context, all *directory.Directory, by tenants.Caller, args []string) error {
		return all.SetPlan(ctx, by, tenants.Plan(args[0]))
	})
}

func newTenantLimitsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "limits TENANT LIMIT=VALUE...", Short: "Give a tenant limits of its own: a number, unlimited, or plan to undo that", Args: atLeast(2),
		Example: "  paddock admin tenant limits acme sandboxes=200 vcpus=unlimited builds=plan",
	}
	return withTenant(cmd, func(ctx context.Context, all *directory.Directory, by tenants.Caller, args []string) (err error) {
		set, reset := quota.Limits{}, []quota.Limit{}
		for _, arg := range args {
			name, value, _ := strings.Cut(arg, "=")
			if limit := quota.Limit(name); value == "plan" {
				reset = append(reset, limit)
			} else if set[limit], err = quota.ParseLimit(limit, value); err != nil {
				return usageError{err}
			}
		}
		return all.SetLimits(ctx, by, set, reset)
	})
}

func newPlansCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "plans [FILE]", Short: "Show the plans in force, or check a file and show what it would make them"}
	cmd.Args = func(cmd *cobra.Command, args []string) error { return checkArgs(cmd, len(args) <= 1) }
	out := newPrinter(cmd)
	show := func(plans []quota.Plan, err error) error {
		if err != nil {
			return err
		}
		return printPlans(out, plans)
	}
	inForce := withDirectory(cmd, func(all *directory.Directory, _ []string) error { return show(all.Plans(cmd.Context())) }).RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return inForce(cmd, args)
		}
		return show(quota.ReadPlans(args[0]))
	}
	return cmd
}

// printPlans gives each plan a column.
func printPlans(out *printer, plans []quota.Plan) error {
	type listed struct {
		wire.QuotaPlan
		SelfServe bool              `json:"self_serve"`
		Limits    map[string]*int64 `json:"limits"`
	}
	var list wire.List[listed]
	var rows [][]string
	for _, plan := range plans {
		shown := api.QuotaOnWire(quota.Status{Terms: quota.Terms{Plan: plan, Limits: plan.Limits}})
		item := listed{shown.Plan, plan.SelfServe, map[string]*int64{}}
		column := [][2]string{
			{"PLAN", item.Name}, {"self_serve", strconv.FormatBool(item.SelfServe)}, {"monthly_fee", item.MonthlyFeeUSD},
			{"monthly_credit", item.MonthlyCreditUSD}, {"cpu", item.CPU}, {"vcpu_second", item.VCPUSecondUSD},
			{"memory_gib_second", item.MemoryGiBSecondUSD}, {"storage_gib_hour", item.StorageGiBHourUSD}, {"egress_gib", item.EgressGiBUSD},
		}
		for _, limit := range shown.Limits {
			item.Limits[limit.Name], column = limit.Limit, append(column, [2]string{limit.Name, limitText(limit)})
		}
		for i, cell := range column {
			if i == len(rows) {
				rows = append(rows, []string{cell[0]})
			}
			rows[i] = append(rows[i], cell[1])
		}
		list.Items = append(list.Items, item)
	}
	return out.print(list, rows...)
}
