package main

import (
	"context"
	"io"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"paddock/api/client"
	"paddock/api/wire"
)

// defaultAuditLimit keeps a listing, which is held in memory, to a bounded size.
const defaultAuditLimit = 1000

func newAuditCommand() *cobra.Command {
	cmd := withAuditList(newGroup("audit", "List or export the audit log"))
	cmd.AddCommand(
		withAuditList(&cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List audit entries, oldest first", Args: exactly(0)}),
		newAuditExportCommand(),
	)
	return cmd
}

func addAuditFlags(flags *pflag.FlagSet) *client.AuditFilter {
	var filter client.AuditFilter
	flags.Int64Var(&filter.After, "after", 0, "only entries after this `seq`")
	flags.StringVar(&filter.Subject, "subject", "", "only this subject's")
	flags.StringVar(&filter.Action, "action", "", "only this action, such as sandbox.create")
	flags.StringVar(&filter.Target, "target", "", "only about this `ID`")
	return &filter
}

func withAuditList(cmd *cobra.Command) *cobra.Command {
	out := newPrinter(cmd)
	filter := addAuditFlags(cmd.Flags())
	limit := cmd.Flags().Int("limit", defaultAuditLimit, "the most entries to list")
	return withClient(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		if *limit < 1 {
			return usagef("--limit must be at least 1")
		}
		page := wire.List[wire.AuditEntry]{Items: []wire.AuditEntry{}}
		rows := [][]string{{"SEQ", "TIME", "ACTOR", "SUBJECT", "ACTION", "TARGET", "OUTCOME", "CODE"}}
		for e, err := range c.Audit(ctx, *filter) {
			if err != nil {
				return err
			}
			if len(page.Items) == *limit {
				page.NextCursor = new(strconv.FormatInt(page.Items[*limit-1].Seq, 10))
				break
			}
			page.Items = append(page.Items, e)
			rows = append(rows, []string{strconv.FormatInt(e.Seq, 10), showTime(&e.Time), e.Actor, e.Subject, e.Action, e.Target, e.Outcome, e.Code})
		}
		err := out.print(page, rows...)
		if page.NextCursor != nil && !out.json {
			notify(cmd, "there are more entries: go on with --after %s", *page.NextCursor)
		}
		return err
	})
}

func newAuditExportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "export", Short: "Stream the audit log as CSV or JSON lines", Args: exactly(0)}
	filter := addAuditFlags(cmd.Flags())
	format := cmd.Flags().String("format", "csv", "csv or jsonl")
	asJSON := cmd.Flags().Bool("json", false, "the same as --format jsonl")
	return withClient(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		if *asJSON && !cmd.Flags().Changed("format") {
			*format = "jsonl"
		}
		export, err := c.ExportAudit(ctx, *format, *filter)
		if err != nil {
			return err
		}
		defer export.Close()
		_, err = io.Copy(stdout(cmd), export)
		return err
	})
}
