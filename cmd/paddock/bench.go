package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"paddock/infra/bench"
	"paddock/infra/bench/proxies"
	benchreport "paddock/infra/bench/report"
	"paddock/infra/roles"
)

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "bench", Short: "Measure Paddock on this machine, each figure beside its baseline", Args: exactly(0),
		Long: "Measure Paddock on this machine, each figure beside its baseline. It needs root, and removes all that it starts.\n" +
			"A missed target is not an error.\n\nThe measures: " + strings.Join(bench.Names(), ", ") + ".",
	}
	o := bench.Options{Roles: roles.DevDefaults()}
	// Defining the roles' flags sets their defaults, which are what is measured.
	unused, host := pflag.NewFlagSet("", pflag.ContinueOnError), pflag.NewFlagSet("", pflag.ContinueOnError)
	serverFlags(unused, &o.Roles.Server)
	workerFlags(unused, &o.Roles.Worker)
	hostFlags(host, &o.Roles.Worker)
	flags := cmd.Flags()
	flags.AddFlagSet(host)
	flags.StringSliceVar(&o.Only, "only", nil, "the `names` of the measures to take (default: all)")
	flags.IntVar(&o.Samples, "samples", bench.DefaultSamples, "how many of each; slow measures take a share, and exec ten times as many")
	flags.StringVar(&o.CPUProfile, "cpu-profile", "", "write a CPU profile of client, server and worker to this `file`")
	flags.StringVar(&o.Data, "data", "/var/tmp", "the `folder` in which the run makes its own, on the disk to measure")
	cmd.AddCommand(&cobra.Command{
		Use: "gateway", Short: "Be the egress gateway of a run", Hidden: true, Args: exactly(0),
		RunE: func(cmd *cobra.Command, _ []string) error { return proxies.ServeGateway(cmd.Context()) },
	})
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := o.Check(); err != nil {
			return usageError{err}
		}
		self, err := os.Executable()
		if err != nil {
			return err
		}
		o.Roles.Worker.Progress, o.WorkerCommand = progress(cmd), []string{self, "worker"}
		o.GatewayCommand = []string{self, "bench", "gateway"}
		host.VisitAll(func(flag *pflag.Flag) {
			o.WorkerCommand = append(o.WorkerCommand, "--"+flag.Name+"="+flag.Value.String())
		})
		result, err := bench.Run(cmd.Context(), o)
		if len(result.Results)+len(result.Failures) > 0 {
			err = errors.Join(err, printBench(out, result))
		}
		if err == nil && len(result.Failures) > 0 {
			return fmt.Errorf("%d of the measures could not be taken", len(result.Failures))
		}
		return err
	}
	return cmd
}

func printBench(out *printer, result benchreport.Report) error {
	if out.json {
		return out.print(result)
	}
	_, err := io.WriteString(stdout(out.cmd), result.Text())
	return err
}
