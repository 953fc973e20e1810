package main

import (
	"github.com/spf13/cobra"

	"paddock/infra/roles"
	"paddock/tenants/db"
)

func newRestoreCommand() *cobra.Command {
	begin := &cobra.Command{
		Use: "begin", Short: "Say that the database is a backup; run it before any server starts on it", Args: exactly(0),
		Long: "Say that the database is a backup; run it before any server starts on it.\n" +
			"Until finish, nothing is collected, recovered or sent to Stripe, and VMs that the database does not know are paused.",
	}
	finish := &cobra.Command{Use: "finish", Short: "Let collection, recovery and billing run again", Args: exactly(0)}
	discard := finish.Flags().Bool("discard-unknown", false, "delete the VMs that the database does not know; can be repeated later")
	return newGroup("restore", "Go back to a backup of the database",
		withDatabase(begin, func(database *db.DB, _ []string) error { return roles.BeginRestore(begin.Context(), database) }),
		withDatabase(finish, func(database *db.DB, _ []string) error {
			return roles.FinishRestore(finish.Context(), database, *discard)
		}))
}
