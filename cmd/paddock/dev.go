package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"paddock/infra/roles"
)

func newDevCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "dev", Short: "Run all of Paddock on this machine", Args: exactly(0)}
	o := roles.DevDefaults()
	serverFlags(cmd.Flags(), &o.Server)
	workerFlags(cmd.Flags(), &o.Worker)
	cmd.Flags().StringVar(&o.Server.Data, "data", defaultDevData, "the `folder` of everything that this instance stores")
	openLog := logFlags(cmd, "text")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if o.Server.Log, err = openLog(); err != nil {
			return err
		}
		o.Worker.Log, o.Worker.Progress, o.Server.MetricsListen = o.Server.Log, progress(cmd), o.Server.Listen
		o.Server.Console.Mail.Print = cmd.OutOrStdout()
		vaultLogin(&o.Server.Vault)
		dev, err := roles.StartDev(cmd.Context(), o)
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), welcome, dev.URL, roles.ShellWord(dev.EnvPath), dev.EgressProfile, dev.SignInLink)
		select {
		case <-cmd.Context().Done():
			o.Worker.Progress("stopping; a second Ctrl-C leaves the VMs running, for the next start")
			return dev.Close()
		case <-dev.Failed:
			return errors.Join(errors.New("PostgreSQL has stopped; the VMs run on, and the next start adopts them"), dev.Abandon())
		}
	}
	return cmd
}

const welcome = `
Paddock is ready at %s. In another terminal:

    . %s
    paddock run -- python3 -c 'print(6*7)'

Sandboxes reach what the egress profile %q allows. For the open internet: paddock egress default open
This link signs you in to the console, once:

    %s

Ctrl-C suspends the sandboxes and stops everything.

`

// progress returns a function that shows each step with the time since the start.
func progress(cmd *cobra.Command) func(step string) {
	start := time.Now()
	return func(step string) {
		fmt.Fprintf(cmd.ErrOrStderr(), "[%5.1fs] %s\n", time.Since(start).Seconds(), step)
	}
}
