package main

import (
	"time"

	"github.com/spf13/cobra"

	"paddock/api/wire"
	"paddock/infra/roles"
	"paddock/secrets/vault"
	"paddock/tenants"
	"paddock/tenants/db"
	"paddock/tenants/directory"
)

func newAdminCommand() *cobra.Command {
	return newGroup("admin", "An operator's commands, which go straight to the database or the secret store",
		newGroup("tenant", "Make, list and govern tenants", newTenantCreateCommand(), newTenantListCommand(), newTenantShowCommand(),
			newTenantPlanCommand(), newTenantLimitsCommand(), newTenantPinCommand(), newTenantFreezeCommand(), newTenantThawCommand(), newTenantDeleteCommand()),
		newPlansCommand(), newAdminBillingCommand(), newOperatorCommand(), newMemberCommand(), newNodeCommand(), newRestoreCommand(), newJoinTokenCommand())
}

// withDirectory gives cmd the flags that find the database, and makes run its action.
func withDirectory(cmd *cobra.Command, run func(all *directory.Directory, args []string) error) *cobra.Command {
	return withDatabase(cmd, func(database *db.DB, args []string) error { return run(directory.New(database), args) })
}

func newTenantCreateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create NAME", Short: "Make a tenant and its first API key", Args: exactly(1)}
	plan := cmd.Flags().String("plan", string(tenants.Free), "one of those that paddock admin plans lists")
	out := newPrinter(cmd)
	return withDirectory(cmd, func(all *directory.Directory, args []string) error {
		tenant, key, err := all.Create(cmd.Context(), args[0], tenants.Plan(*plan))
		if err != nil {
			return err
		}
		return out.print(map[string]string{"id": string(tenant.ID), "api_key": key.Secret.Reveal()},
			[]string{"id", string(tenant.ID)}, []string{"api_key", key.Secret.Reveal()})
	})
}

func newTenantListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List tenants", Args: exactly(0)}
	out := newPrinter(cmd)
	type listed struct {
		ID        string    `json:"id"`
		Name      string    `json:"name"`
		Plan      string    `json:"plan"`
		CreatedAt time.Time `json:"created_at"`
	}
	return withDirectory(cmd, func(all *directory.Directory, _ []string) error {
		list, rows := wire.List[listed]{Items: []listed{}}, [][]string{{"ID", "NAME", "PLAN", "CREATED"}}
		for request := (tenants.PageRequest{}); ; {
			page, err := all.List(cmd.Context(), request)
			if err != nil {
				return err
			}
			for _, t := range page.Items {
				list.Items = append(list.Items, listed{string(t.ID), t.Name, string(t.Plan), t.CreatedAt})
				rows = append(rows, []string{string(t.ID), t.Name, string(t.Plan), showTime(&t.CreatedAt)})
			}
			if request.Cursor = page.Next; page.Next == "" {
				return out.print(list, rows...)
			}
		}
	})
}

func newJoinTokenCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "join-token", Short: "Print a token with which workers can join", Args: exactly(0)}
	data := cmd.Flags().String("data", defaultServerData, "the server's `folder`")
	var store vault.Config
	vaultFlags(cmd.Flags(), &store)
	lifetime := time.Hour
	cmd.Flags().Var((*duration)(&lifetime), "expires", "how long the token works")
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		vaultLogin(&store)
		token, err := roles.JoinToken(cmd.Context(), *data, store, lifetime)
		if err != nil {
			return err
		}
		return out.print(map[string]string{"token": token}, []string{token})
	}
	return cmd
}
