package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/secrets/values"
)

func newSecretCommand() *cobra.Command {
	return newGroup("secret", "Store the credentials that the gateway adds to requests",
		newSecretSetCommand(), newSecretImportCommand(), newSecretListCommand(), newSecretRemoveCommand())
}

// addScopeFlags gives cmd the flags that say whose a secret is.
func addScopeFlags(cmd *cobra.Command, scope *client.SecretScope) *cobra.Command {
	cmd.Flags().Var(nonEmpty(&scope.SandboxID), "sandbox", "the scope is the sandbox with this `ID`, not the whole tenant")
	cmd.Flags().Var(nonEmpty(&scope.Subject), "subject", "the scope is this subject")
	cmd.Flags().Var(nonEmpty(&scope.Template), "template", "the scope is this template")
	cmd.PreRun = func(cmd *cobra.Command, _ []string) { noteInherited(cmd, "sandbox", "subject", "template") }
	return cmd
}

// secretLimits are the flags that limit a secret's use.
type secretLimits struct {
	put     wire.PutSecret
	hosts   []string
	anyHost bool
}

func addSecretLimitFlags(cmd *cobra.Command) *secretLimits {
	var l secretLimits
	cmd.Flags().StringSliceVar(&l.hosts, "host", nil, "a `name` or *.name that it may be sent to; repeatable (default: the last version's, or any)")
	cmd.Flags().BoolVar(&l.anyHost, "any-host", false, "lift the last version's limit on hosts")
	cmd.Flags().Var(optional(&l.put.ExpiresAt, "time", parseTime), "expires", "expire at this time, or this long from now")
	return &l
}

// request returns a secret with these limits and no value yet.
func (l *secretLimits) request(cmd *cobra.Command) (wire.PutSecret, error) {
	noteInherited(cmd, "host", "any-host", "expires")
	put := l.put
	switch limited := cmd.Flags().Changed("host"); {
	case limited && l.anyHost:
		return put, usagef("give --host or --any-host, not both")
	case limited && len(l.hosts) == 0:
		return put, usagef("--host is empty; to lift the limit, give --any-host")
	case limited || l.anyHost:
		put.Hosts = new(append([]string{}, l.hosts...))
	}
	return put, nil
}

func newSecretSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set NAME", Short: "Store a secret, or its next version", Args: secretName,
		Long: "Store a secret, or its next version.\n\nThe value comes from --value-file, a pipe or a hidden prompt, and loses its final line break.\n" +
			"With --oauth-token-url it is the refresh token.",
		Example: "  gh auth token | paddock secret set github --host api.github.com --host github.com",
	}
	out, limits := newPrinter(cmd), addSecretLimitFlags(cmd)
	var scope client.SecretScope
	var grant wire.OAuth
	valueFile := cmd.Flags().String("value-file", standardInput, "the `file` that holds the value")
	cmd.Flags().StringVar(&grant.TokenURL, "oauth-token-url", "", "the `URL` at which Paddock gets access tokens")
	cmd.Flags().StringVar(&grant.ClientID, "oauth-client-id", "", "the OAuth client's `ID`")
	clientSecretFile := cmd.Flags().String("oauth-client-secret-file", "", "the `file` that holds the OAuth client's secret")
	cmd.Flags().BoolVar(&grant.SecretInBody, "oauth-secret-in-body", false, "send the client's secret as a form field, not by Basic authentication")
	return withClient(addScopeFlags(cmd, &scope), func(ctx context.Context, c *client.Client, args []string) error {
		put, err := limits.request(cmd)
		if err != nil {
			return err
		}
		if grant == (wire.OAuth{}) && *clientSecretFile == "" {
			put.Value, err = readSecret(cmd, *valueFile, "Value")
		} else {
			put.OAuth, err = readGrant(cmd, grant, *valueFile, *clientSecretFile)
		}
		if err != nil {
			return err
		}
		secret, err := c.PutSecret(ctx, args[0], scope, put)
		if err != nil {
			return err
		}
		return out.print(secret, secretHeader, secretRow(secret))
	})
}

// secretName accepts one name. Its errors quote no argument, since that may be a value.
func secretName(_ *cobra.Command, args []string) error {
	if len(args) != 1 || strings.Contains(args[0], "=") {
		return usagef("give the secret's name alone: its value comes from a pipe, --value-file or a prompt")
	}
	if err := values.CheckName(args[0]); err != nil {
		return usageError{err}
	}
	return nil
}

func readGrant(cmd *cobra.Command, grant wire.OAuth, refreshTokenFile, clientSecretFile string) (_ *wire.OAuth, err error) {
	noteInherited(cmd, "oauth-token-url")
	if grant.TokenURL == "" || grant.ClientID == "" {
		return nil, usagef("an OAuth secret needs both --oauth-token-url and --oauth-client-id")
	}
	if _, typed := terminalOf(cmd.InOrStdin()); !typed && refreshTokenFile == standardInput && clientSecretFile == standardInput {
		return nil, usagef("one pipe cannot hold both the refresh token and the client's secret")
	}
	if clientSecretFile != "" {
		if grant.ClientSecret, err = readSecret(cmd, clientSecretFile, "Client secret"); err != nil {
			return nil, err
		}
	}
	grant.RefreshToken, err = readSecret(cmd, refreshTokenFile, "Refresh token")
	return &grant, err
}

// readSecret drops what an editor or echo puts around a value.
func readSecret(cmd *cobra.Command, path, what string) (string, error) {
	const mark, lineEnd = "\ufeff", "\r\n"
	var data []byte
	var err error
	if terminal, typed := terminalOf(cmd.InOrStdin()); typed && path == standardInput {
		data, err = readHidden(cmd, terminal, what+" (hidden): ")
	} else {
		data, err = readInput(cmd, path, len(mark)+values.MaxValueBytes+len(lineEnd))
	}
	if err != nil {
		return "", err
	}
	value := strings.TrimRight(strings.TrimPrefix(string(data), mark), lineEnd)
	if value == "" {
		return "", errors.New(inputName(path) + " is empty, so nothing was stored")
	}
	return value, nil
}

var secretHeader = []string{"NAME", "SCOPE", "OF", "VERSION", "KIND", "EXPIRES", "LAST-USED", "HOSTS"}

func secretRow(s wire.Secret) []string {
	return []string{
		s.Name, s.Scope, cmp.Or(orZero(s.SandboxID), s.Subject, s.Template), strconv.FormatInt(s.Version, 10), cmp.Or(when(s.OAuth, "oauth"), "value"),
		showTime(s.ExpiresAt), showTime(s.LastUsedAt), cmp.Or(strings.Join(s.Hosts, ","), "(any)"),
	}
}

func newSecretListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List secrets of every scope or of one, without their values", Args: exactly(0)}
	out := newPrinter(cmd)
	var scope client.SecretScope
	return withClient(addScopeFlags(cmd, &scope), func(ctx context.Context, c *client.Client, _ []string) error {
		return printList(out, c.Secrets(ctx, scope), secretHeader, secretRow)
	})
}

func newSecretRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm NAME...", Short: "Delete secrets of exactly one scope"}
	var scope client.SecretScope
	return withEach(addScopeFlags(cmd, &scope), func(c *client.Client, ctx context.Context, name string) error {
		return c.DeleteSecret(ctx, name, scope)
	})
}
