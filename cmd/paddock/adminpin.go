package main

import (
	"github.com/spf13/cobra"

	"paddock/fleet/residency"
	"paddock/tenants"
	"paddock/tenants/db"
	"paddock/tenants/directory"
)

func newTenantPinCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pin TENANT", Short: "Keep a tenant that has no data yet to labelled nodes and a bucket; with no flag, show its pin", Args: exactly(1)}
	pin := residency.Pin{Labels: map[string]string{}}
	cmd.Flags().Var(pairs(pin.Labels), "label", "a --label that its workers must have; repeatable (default: any worker)")
	cmd.Flags().StringVar(&pin.Bucket, "bucket", "", "the `name` of one of the servers' --tenant-bucket, or default")
	out := newPrinter(cmd)
	return withDatabase(cmd, func(database *db.DB, args []string) error {
		ctx := cmd.Context()
		tenant, err := directory.New(database).Find(ctx, args[0])
		if err == nil && (len(pin.Labels) > 0 || pin.Bucket != "") {
			err = residency.Set(ctx, database, tenants.Operator(tenant.ID), pin)
		}
		if err != nil {
			return err
		}
		if pin, err = residency.Get(ctx, database, tenant.ID); err != nil {
			return err
		}
		return out.print(pin, []string{"labels", pairs(pin.Labels).String()}, []string{"bucket", pin.Bucket})
	})
}
