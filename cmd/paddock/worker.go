package main

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"paddock/infra/drivers"
	"paddock/infra/roles"
	"paddock/vm/image"
	"paddock/vm/volume"
)

const defaultPoolMax = 32

// hostFlags adds the flags that say what VMs run with.
func hostFlags(flags *pflag.FlagSet, o *roles.WorkerOptions) {
	flags.StringVar(&o.Driver.Name, "driver", drivers.Auto, "auto, firecracker or qemu")
	flags.StringVar(&o.Driver.FirecrackerDir, "firecracker-dir", "", "a `folder` with your own firecracker and jailer")
	flags.BoolVar(&o.Driver.FullSnapshots, "full-snapshots", false, "have Firecracker write all memory at each snapshot, not only what changed")
	flags.StringVar(&o.ImageCache, "image-cache", image.DefaultCacheDir, "the `folder` of the kernel, the base image and downloads")
	flags.StringVar(&o.Agent, "guest-agent", "", "the `path` of paddock-guest (default: beside this program)")
}

// workerFlags adds the flags that worker and dev share. o holds the defaults that differ.
func workerFlags(flags *pflag.FlagSet, o *roles.WorkerOptions) {
	hostFlags(flags, o)
	o.Version = buildVersion()
	flags.StringArrayVar(&o.PackageHosts, "egress-package-host", nil, "a further `HOST` for the built-in profile packages; repeatable")
	flags.IntVar(&o.Pool, "pool", o.Pool, "how many VMs to keep ready")
	flags.IntVar(&o.PoolMax, "pool-max", 0, "how many VMs demand may grow a pool to (default: no growth, or 32 on a worker with neither --pool nor --template-pool)")
	flags.StringToIntVar(&o.TemplatePools, "template-pool", nil, "make another of the platform's templates now, and keep VMs of it ready: `NAME=N`; repeatable")
	flags.Int64Var(&o.MemoryMiB, "memory-mib", 0, "memory for VMs (default: all but 2 GiB or a quarter, whichever is less)")
	flags.IntVar(&o.Volume.ImageGiB, "volume-gib", volume.DefaultImageGiB, "the size of a new btrfs image, which takes only the space in use")
	flags.Float64Var(&o.DiskOvercommit, "disk-overcommit", o.DiskOvercommit, "how many times the volume's size sandboxes may reserve")
	flags.Int64Var(&o.DiskFloorMiB, "disk-floor-mib", 2048, "free space under which no sandbox starts; under half, the heaviest writer is paused")
	flags.Int64Var(&o.CacheMiB, "cache-mib", 32<<10, "disk for snapshots that nothing is using; 0 is no limit")
	flags.IntVar(&o.Transfers, "transfers", 8, "requests to the bucket at once")
	flags.Int64Var(&o.Limits.DiskBytesPerSecond, "disk-bytes-per-second", 0, "each VM's disk rate (default: no limit)")
	flags.Int64Var(&o.Limits.DiskOpsPerSecond, "disk-ops-per-second", 0, "each VM's disk operations (default: no limit)")
	flags.Int64Var(&o.Limits.NetworkBytesPerSecond, "network-bytes-per-second", 0, "each VM's network rate, each way (default: no limit)")
}

func newWorkerCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "worker", Short: "Run sandboxes on this host, for a server", Args: exactly(0)}
	o := roles.WorkerOptions{Pool: 8, DiskOvercommit: 1, Labels: map[string]string{}}
	flags := cmd.Flags()
	workerFlags(flags, &o)
	networkFlags(flags, &o.Network)
	flags.StringVar(&o.Data, "data", "/var/lib/paddock/worker", "the worker's `folder`; its subfolder volume must be btrfs or XFS")
	flags.StringSliceVar(&o.Servers, "server", []string{"127.0.0.1:7481"}, "the `address` of a server's --rpc-listen, or a name for several; repeatable")
	flags.StringVar(&o.JoinToken, "join-token", "", "the `token` that paddock admin join-token prints; needed on the first start, and once the certificate has expired")
	flags.StringVar(&o.Listen, "listen", "127.0.0.1:7482", "the `address` that servers call")
	flags.StringVar(&o.Advertise, "advertise", "", "the `address` at which servers reach --listen, if it is another")
	flags.StringVar(&o.MetricsListen, "metrics-listen", "", "the `address` of /metrics, /healthz and /readyz (default: none)")
	flags.StringVar(&o.MountNamespace, "vmm-mount-namespace", "", "in a container, the `path` of the host's mount namespace, in which VMMs then run")
	flags.Var(pairs(o.Labels), "label", "a label to which tenants can be pinned; repeatable")
	flags.BoolVar(&o.Volume.AllowImage, "volume-image", false, "mount a btrfs image if --data cannot reflink")
	flags.BoolVar(&o.AllowEmulation, "allow-emulation", false, "run without KVM, which is slow and no security boundary")
	flags.BoolVar(&o.Driver.Download, "download-firecracker", false, "fetch Firecracker's pinned release if it is missing")
	openLog := logFlags(cmd, "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if o.Log, err = openLog(); err != nil {
			return err
		}
		if !slices.ContainsFunc([]string{"pool", "template-pool", "pool-max"}, flags.Changed) {
			o.PoolMax = defaultPoolMax
		}
		o.Progress = func(step string) { o.Log.Info(step) }
		host, err := roles.PrepareHost(cmd.Context(), o)
		if err != nil {
			return err
		}
		worker, err := roles.StartWorker(cmd.Context(), o, host)
		if err != nil {
			return err
		}
		o.Log.Info("the worker is ready", "node", worker.Node, "address", worker.Address)
		<-cmd.Context().Done()
		return worker.Close()
	}
	return cmd
}
