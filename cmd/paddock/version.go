package main

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// buildVersion is the tag or commit that the Go tool stamped on this binary.
func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: exactly(0)}
	out := newPrinter(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		version, platform := buildVersion(), runtime.GOOS+"/"+runtime.GOARCH
		return out.print(map[string]string{"version": version, "go": runtime.Version(), "platform": platform},
			[]string{"paddock " + version + " " + runtime.Version() + " " + platform})
	}
	return cmd
}
