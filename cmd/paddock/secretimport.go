package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/secrets/dotenv"
	"paddock/secrets/values"
	"paddock/tenants"
)

func newSecretImportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "import FILE", Short: "Store each variable of a .env file as a secret", Args: exactly(1)}
	out, limits := newPrinter(cmd), addSecretLimitFlags(cmd)
	var scope client.SecretScope
	return withClient(addScopeFlags(cmd, &scope), func(ctx context.Context, c *client.Client, args []string) error {
		put, err := limits.request(cmd)
		if err != nil {
			return err
		}
		data, err := readInput(cmd, args[0], dotenv.MaxFileBytes)
		if err != nil {
			return err
		}
		entries, err := importable(cmd, data)
		if err != nil {
			return fmt.Errorf("nothing was stored: %s: %w", inputName(args[0]), err)
		}
		var stored wire.List[wire.Secret]
		rows := [][]string{secretHeader}
		for i, entry := range entries {
			put.Value = entry.Value
			secret, err := c.PutSecret(ctx, entry.Name, scope, put)
			if err != nil {
				return fmt.Errorf("line %d: %w\n%d of %d were stored before it; importing again is safe", entry.Line, err, i, len(entries))
			}
			stored.Items, rows = append(stored.Items, secret), append(rows, secretRow(secret))
		}
		return out.print(stored, rows...)
	})
}

// importable checks a whole .env file, and returns the entries that have a value.
func importable(cmd *cobra.Command, data []byte) (entries []dotenv.Entry, _ error) {
	all, err := dotenv.Parse(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	for _, entry := range all {
		if entry.Value == "" {
			notify(cmd, "line %d: skipped %s, whose value is empty", entry.Line, entry.Name)
			continue
		}
		if err := cmp.Or(values.CheckName(entry.Name), tenants.CheckText("the value", entry.Value, values.MaxValueBytes)); err != nil {
			return nil, fmt.Errorf("line %d: %w", entry.Line, err)
		}
		entries = append(entries, entry)
	}
	switch {
	case len(entries) == 0:
		return nil, errors.New("has no variable with a value")
	case len(entries) > values.MaxPerScope:
		return nil, fmt.Errorf("has %d values; a scope may have %d secrets", len(entries), values.MaxPerScope)
	}
	return entries, nil
}
