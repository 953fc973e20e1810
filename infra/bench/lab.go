package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"

	"paddock/infra/bench/report"
	"paddock/infra/bench/rig"
	"paddock/infra/roles"
)

// lab is what the measures of one run share.
type lab struct {
	options  Options
	progress func(step string)
	dir      string
	host     roles.Host
	parts    []string // for the report's header

	runc    *rig.Runc
	nginx   string       // its path
	paddock *rig.Paddock // nil until a measure needs it

	undo  rig.Undo // at the run's end
	after rig.Undo // at the present measure's end
}

func openLab(ctx context.Context, o Options) (_ *lab, err error) {
	l := &lab{options: o, progress: o.Roles.Worker.Progress}
	if l.dir, err = makeFolder(o.Data); err != nil {
		return nil, fmt.Errorf("%w; give --data a folder that exists", err)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.close())
		}
	}()
	for _, m := range o.chosen() {
		if m.needs != nil {
			if err := m.needs(l, ctx); err != nil {
				return nil, fmt.Errorf("%s: %w", m.name, err)
			}
		}
	}
	if err := l.startProfile(); err != nil {
		return nil, err
	}
	l.host, err = roles.PrepareHost(ctx, o.Roles.Worker)
	return l, err
}

func makeFolder(parent string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "paddock-bench-")
}

func (l *lab) startProfile() error {
	if l.options.CPUProfile == "" {
		return nil
	}
	file, err := os.Create(l.options.CPUProfile)
	if err != nil {
		return fmt.Errorf("--cpu-profile: %w", err)
	}
	l.undo.Add(func() error {
		pprof.StopCPUProfile()
		return file.Close()
	})
	return pprof.StartCPUProfile(file)
}

func (l *lab) close() error {
	if err := errors.Join(l.undo.Run(), os.RemoveAll(l.dir)); err != nil {
		return fmt.Errorf("clean up %s: %w", l.dir, err)
	}
	return nil
}

// take runs one measure, and removes what it made.
func (l *lab) take(ctx context.Context, m measure) (results []report.Result, err error) {
	comparisons, err := m.take(ctx, l)
	for _, comparison := range comparisons {
		result, judgeErr := comparison.Judge()
		if err = errors.Join(err, judgeErr); judgeErr == nil {
			results = append(results, result)
		}
	}
	return results, errors.Join(err, l.after.Run())
}

func (l *lab) findRunc(context.Context) (err error) {
	if l.runc == nil {
		if l.runc, err = rig.NewRunc(l.dir); err != nil {
			return err
		}
		l.parts = append(l.parts, l.runc.Version)
	}
	return nil
}

// usePaddock makes l.paddock ready, with the worker that a measure needs.
func (l *lab) usePaddock(ctx context.Context, worker rig.WorkerSetup) (err error) {
	if l.paddock == nil {
		l.progress("starting a private Paddock, and booting its base template")
		l.paddock, err = rig.StartPaddock(ctx, rig.Config{Dir: l.dir, Host: l.host, Roles: l.options.Roles, WorkerCommand: l.options.WorkerCommand})
		if err != nil {
			return err
		}
		l.undo.Add(l.paddock.Close)
		l.parts = append(l.parts, l.paddock.Database, "the Go client over HTTP on loopback, with no retries and so no Idempotency-Key")
	}
	return l.paddock.UseWorker(ctx, worker)
}
