package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"paddock/api/client"
	"paddock/api/wire"
)

func newKeyCommand() *cobra.Command {
	revoke := &cobra.Command{Use: "revoke ID...", Short: "End API keys at once"}
	return newGroup("key", "Create, list and revoke API keys",
		newKeyCreateCommand(), newKeyListCommand(), withEach(revoke, (*client.Client).RevokeKey))
}

func newKeyCreateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create", Short: "Create an API key, no wider than yours, and print it", Args: exactly(0)}
	out := newPrinter(cmd)
	var create wire.CreateKey
	cmd.Flags().StringVar(&create.Name, "name", "", "what the key is for")
	cmd.Flags().StringSliceVar(&create.Scopes, "scope", nil, "a scope such as sandboxes:read; repeatable (default: your key's)")
	cmd.Flags().StringVar(&create.Subject, "subject", "", "confine the key to this subject")
	cmd.Flags().StringSliceVar(&create.EgressProfiles, "egress-profile", nil, "a `profile` that it may give sandboxes; repeatable (default: your key's)")
	cmd.Flags().Var(optional(&create.ExpiresAt, "time", parseTime), "expires", "expire at this time, or this long from now")
	return withClient(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		if cmd.Flags().Changed("scope") && len(create.Scopes) == 0 || cmd.Flags().Changed("subject") && create.Subject == "" {
			return usagef("--scope or --subject is empty, which would not confine the key")
		}
		if cmd.Flags().Changed("egress-profile") && len(create.EgressProfiles) == 0 {
			return usagef("--egress-profile is empty, which would not confine the key")
		}
		noteInherited(cmd, "egress-profile")
		key, err := c.CreateKey(ctx, create)
		if err != nil {
			return err
		}
		if !out.json {
			fmt.Fprintf(cmd.ErrOrStderr(), "Created %s. Its secret is shown only now:\n", escape(key.ID))
		}
		return out.print(key, []string{key.Secret})
	})
}

func newKeyListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List API keys", Args: exactly(0)}
	out := newPrinter(cmd)
	subject := cmd.Flags().String("subject", "", "only those confined to this subject")
	return withClient(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		header := []string{"ID", "NAME", "SUBJECT", "LAST-USED", "EXPIRES", "REVOKED", "SCOPES"}
		return printList(out, c.Keys(ctx, *subject), header, func(k wire.Key) []string {
			return []string{k.ID, k.Name, k.Subject, showTime(k.LastUsedAt), showTime(k.ExpiresAt), showTime(k.RevokedAt), strings.Join(k.Scopes, ",")}
		})
	})
}
