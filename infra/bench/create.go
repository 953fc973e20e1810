package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"paddock/api/wire"
	"paddock/infra/bench/report"
	"paddock/infra/bench/rig"
)

func createPooled(ctx context.Context, l *lab) ([]report.Comparison, error) {
	bundle, err := l.runc.Bundle("true")
	if err != nil {
		return nil, err
	}
	if err := l.usePaddock(ctx, rig.WorkerSetup{Pool: l.options.Roles.Worker.Pool}); err != nil {
		return nil, err
	}
	create := func() (float64, error) {
		took, err := l.timeCreate(ctx, true, func(string) error { return nil })
		if err != nil {
			return 0, err
		}
		return took, l.paddock.AwaitPool(ctx, time.Now())
	}
	container := func() (float64, error) { return timed(func() error { return l.runc.Run(bundle) }) }
	series, err := interleave(ctx, plan{rounds: l.options.Samples, warmUp: true, rest: settleTime}, create, container)
	if err != nil {
		return nil, err
	}
	return []report.Comparison{{
		Name: "create-pooled", Unit: report.Milliseconds, Target: report.AtMost(0.5),
		Measured: report.Series{What: "create from the pool, until ready", Samples: series[0]},
		Baseline: report.Series{What: "runc run of /bin/true", Samples: series[1]},
	}}, nil
}

func createCold(ctx context.Context, l *lab) ([]report.Comparison, error) {
	if err := l.usePaddock(ctx, rig.WorkerSetup{}); err != nil {
		return nil, err
	}
	var template string
	_, err := l.timeCreate(ctx, false, func(sandbox string) (err error) {
		template, err = l.paddock.SnapshotDir(ctx, sandbox)
		return err
	})
	if err != nil {
		return nil, err
	}
	create := func() (float64, error) {
		return l.timeCreate(ctx, false, func(sandbox string) error { return l.echo(ctx, sandbox) })
	}
	bare := func() (float64, error) { return l.restoreAndEcho(ctx, template) }
	series, err := interleave(ctx, plan{rounds: l.options.Samples, warmUp: true, rest: settleTime}, create, bare)
	if err != nil {
		return nil, err
	}
	return []report.Comparison{{
		Name: "create-cold", Unit: report.Milliseconds, Target: report.AtMost(1.25),
		Measured: report.Series{What: "create with an empty pool, to the output of echo hi", Samples: series[0]},
		Baseline: report.Series{What: "the bare driver's restore and command", Samples: series[1]},
	}}, nil
}

// timeCreate times a create and what follows it, and then deletes the sandbox.
func (l *lab) timeCreate(ctx context.Context, fromPool bool, then func(sandbox string) error) (float64, error) {
	var created wire.Operation
	took, err := timed(func() (err error) {
		if created, err = l.paddock.Client.Create(ctx, wire.CreateSandbox{}); err != nil {
			return err
		}
		if created.Result.FromPool != fromPool {
			return fmt.Errorf("a create had from_pool %t, and this measure needs %t", created.Result.FromPool, fromPool)
		}
		return then(*created.SandboxID)
	})
	if created.SandboxID != nil {
		err = errors.Join(err, l.remove(ctx, *created.SandboxID))
	}
	return took, err
}
