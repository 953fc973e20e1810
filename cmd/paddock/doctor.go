package main

import (
	"github.com/spf13/cobra"

	"paddock/infra/doctor"
	"paddock/vm/image"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "doctor", Short: "Say what this host has and lacks, each lack with its fix", Args: exactly(0)}
	var o doctor.Options
	cmd.Flags().StringVar(&o.DataDir, "data", defaultDevData, "the `folder` that Paddock would use")
	cmd.Flags().StringVar(&o.FirecrackerDir, "firecracker-dir", "", "a `folder` with your own firecracker and jailer")
	cmd.Flags().StringVar(&o.CacheDir, "image-cache", image.DefaultCacheDir, "the `folder` of the kernel, the base image and downloads")
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report := doctor.Run(cmd.Context(), o)
		var rows [][]string
		for _, check := range report.Checks {
			rows = append(rows, []string{string(check.Status), check.Name, check.Detail})
			if check.Fix != "" {
				rows = append(rows, []string{" ", " ", "fix: " + check.Fix})
			}
		}
		if err := out.print(report, rows...); err != nil || report.OK() {
			return err
		}
		return exitError{code: exitFailure}
	}
	return cmd
}
