package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"paddock/api/client"
	"paddock/api/wire"
)

func newEgressLogCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "log", Short: "Print or follow the gateway's decisions, oldest first", Args: exactly(0)}
	asJSON := cmd.Flags().Bool("json", false, "print JSON, an entry a line")
	follow := cmd.Flags().BoolP("follow", "f", false, "go on printing new entries")
	var filter client.EgressFilter
	cmd.Flags().Var(nonEmpty(&filter.SandboxID), "sandbox", "only of the sandbox with this `ID`")
	cmd.Flags().Var(nonEmpty(&filter.Subject), "subject", "only this subject's")
	cmd.Flags().Var(nonEmpty(&filter.Host), "host", "only to this name, *.name or address")
	cmd.Flags().Var(nonEmpty(&filter.Decision), "decision", "only allow or deny")
	cmd.Flags().Var(parsed{kind: "time", set: func(text string) (err error) {
		filter.Since, err = parsePastTime(text)
		return err
	}}, "since", "only from this time, or this long ago")
	return withClient(cmd, func(ctx context.Context, c *client.Client, _ []string) error {
		noteInherited(cmd, "sandbox", "subject", "host", "decision", "since")
		if *follow {
			return printEgressLog(cmd, c.FollowEgressLog(ctx, filter), *asJSON)
		}
		return printEgressLog(cmd, c.EgressLog(ctx, filter), *asJSON)
	})
}

// parsePastTime reads an RFC 3339 time, or a duration before now.
func parsePastTime(text string) (time.Time, error) {
	if d, err := parseDuration(text); err == nil {
		return time.Now().Add(-d), nil
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return t, errors.New("want a time such as 2030-01-02T15:04:05Z, or a duration before now such as 10m")
	}
	return t, nil
}

// printEgressLog prints each entry as it comes, since the log may be long or have no end.
func printEgressLog(cmd *cobra.Command, entries iter.Seq2[wire.EgressEntry, error], asJSON bool) error {
	encoder := json.NewEncoder(stdout(cmd))
	encoder.SetEscapeHTML(false)
	for entry, err := range entries {
		if err != nil {
			return err
		}
		if asJSON {
			err = encoder.Encode(entry)
		} else {
			_, err = fmt.Fprintln(stdout(cmd), escape(describeEgressEntry(entry)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func describeEgressEntry(e wire.EgressEntry) string {
	target := e.Host
	if e.Port != 0 {
		target = net.JoinHostPort(e.Host, strconv.Itoa(e.Port))
	}
	return fmt.Sprintf("%s %s %-5s %-4s ", showTime(&e.Time), e.SandboxID, e.Decision, e.Kind) +
		when(e.Method != "", e.Method+" ") + target + e.Path +
		when(e.ReportOnly, " report-only") +
		when(e.Pending, " pending") +
		when(e.Status != 0, fmt.Sprintf(" status=%d", e.Status)) +
		when(e.BytesSent+e.BytesReceived > 0, fmt.Sprintf(" sent=%d received=%d", e.BytesSent, e.BytesReceived)) +
		when(len(e.Secrets) > 0, " secrets="+strings.Join(e.Secrets, ",")) +
		when(e.Dropped > 0, fmt.Sprintf(" dropped-before=%d", e.Dropped)) +
		when(e.Profile != "", " profile="+e.Profile) +
		when(e.Rule != "", " rule="+e.Rule) +
		when(e.Reason != "", fmt.Sprintf(" reason=%q", e.Reason))
}
