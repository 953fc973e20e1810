package main

import (
	"log/slog"

	"github.com/spf13/cobra"
)

// logFlags gives cmd the flags for its log, and returns the function that opens it.
func logFlags(cmd *cobra.Command, format string) func() (*slog.Logger, error) {
	var level slog.Level
	cmd.Flags().TextVar(&level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	cmd.Flags().StringVar(&format, "log-format", format, "text or json")
	return func() (*slog.Logger, error) {
		options := &slog.HandlerOptions{Level: level}
		switch format {
		case "text":
			return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options)), nil
		case "json":
			return slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), options)), nil
		default:
			return nil, usagef("--log-format must be text or json")
		}
	}
}
