package main

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"paddock/fleet/nodes"
	"paddock/infra/roles"
)

const defaultServerData = "/var/lib/paddock/server"

// serverFlags adds the flags that server and dev share.
func serverFlags(flags *pflag.FlagSet, o *roles.ServerOptions) {
	o.BackupWindow, o.AuditRetention, o.EgressLogRetention = 24*time.Hour, 365*24*time.Hour, 30*24*time.Hour
	flags.StringVar(&o.Listen, "listen", "127.0.0.1:7480", "the `address` of the API")
	flags.StringVar(&o.PublicURL, "public-url", "", "the `URL` at which tenants reach the API, if a proxy is in front")
	flags.StringVar(&o.DatabaseURL, "database-url", "", "the `URL` of a PostgreSQL database, version 14 or later")
	flags.StringVar(&o.BucketURL, "bucket-url", "", "the `URL` of the bucket for snapshots: file:///DIR or s3://BUCKET (default: a folder in --data)")
	flags.Var((*duration)(&o.BackupWindow), "backup-window", "how long unused snapshot data stays in the bucket, for restoring a database backup")
	flags.Var((*duration)(&o.AuditRetention), "audit-retention", "how long audit entries are kept")
	flags.Var((*duration)(&o.EgressLogRetention), "egress-log-retention", "how long the egress log is kept")
	o.LostAfter = nodes.DefaultLostAfter
	flags.Var((*duration)(&o.LostAfter), "lost-after", "how long a node may be silent before its sandboxes are recovered elsewhere")
	o.TenantBuckets = map[string]string{}
	flags.Var(pairs(o.TenantBuckets), "tenant-bucket", "a further bucket to which tenants can be pinned: `NAME=URL`; repeatable")
	previewFlags(flags, &o.Previews)
	planFlags(flags, &o.Plans)
	billingFlags(flags, &o.Billing)
	consoleFlags(flags, &o.Console)
	vaultFlags(flags, &o.Vault)
	networkFlags(flags, &o.Network)
}

func newServerCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "server", Short: "Serve the API and manage workers", Args: exactly(0)}
	var o roles.ServerOptions
	serverFlags(cmd.Flags(), &o)
	cmd.Flags().StringVar(&o.Data, "data", defaultServerData, "the `folder` of the local secret store and bucket")
	cmd.Flags().StringVar(&o.RPCListen, "rpc-listen", "127.0.0.1:7481", "the `address` that workers call")
	cmd.Flags().StringVar(&o.MetricsListen, "metrics-listen", "", "the `address` of Prometheus metrics at /metrics (default: none)")
	o.DrainTimeout, o.CertificateLifetime = roles.DefaultDrainTimeout, roles.DefaultCertificateLifetime
	cmd.Flags().Var((*duration)(&o.DrainDelay), "drain-delay", "how long a stopping server fails /readyz and still takes requests, for a balancer to notice")
	cmd.Flags().Var((*duration)(&o.DrainTimeout), "drain-timeout", "how long its open requests and operations then get")
	cmd.Flags().Var((*duration)(&o.CertificateLifetime), "certificate-lifetime", "of the certificates between servers and workers, which are renewed at half of it")
	openLog := logFlags(cmd, "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if o.DatabaseURL == "" {
			return usagef("a server needs --database-url; `paddock dev` brings its own")
		}
		if o.Log, err = openLog(); err != nil {
			return err
		}
		vaultLogin(&o.Vault)
		server, err := roles.StartServer(cmd.Context(), o)
		if err != nil {
			return err
		}
		o.Log.Info("the server is ready", "listen", server.Address.String(), "rpc_listen", server.RPCAddress.String())
		<-cmd.Context().Done()
		return server.Close()
	}
	return cmd
}
