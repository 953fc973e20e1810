package main

import (
	"github.com/spf13/cobra"

	"paddock/infra/roles"
	"paddock/tenants/db"
)

// withDatabase gives cmd the flags that find the database, and makes run its action.
func withDatabase(cmd *cobra.Command, run func(database *db.DB, args []string) error) *cobra.Command {
	data := cmd.Flags().String("data", defaultDevData, "the `folder` of a running paddock dev")
	url := cmd.Flags().String("database-url", "", "the `URL` of the database, in place of --data")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		database, err := roles.OpenDatabase(cmd.Context(), *url, *data)
		if err != nil {
			return err
		}
		defer database.Close()
		return run(database, args)
	}
	return cmd
}
