// Package doctor examines a host and says what it has and lacks for running
// Paddock, each lack with its fix. It needs no root and changes nothing.
package doctor

import (
	"context"
	"slices"
)

// Options are the settings of the instance that would run on the host.
type Options struct {
	DataDir        string // need not exist yet
	FirecrackerDir string // the operator's own binaries, if any
	CacheDir       string // where downloaded binaries are kept
}

// Status is the verdict of one check.
type Status string

// The verdicts.
const (
	OK   Status = "ok"
	Warn Status = "warn" // Paddock runs, but not as production should
	Fail Status = "fail" // Paddock does not run
)

// Check is one finding.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"` // set unless the status is OK
}

// Report is every finding, in the order in which to show them.
type Report struct {
	Checks []Check `json:"checks"`
}

// OK reports whether no check failed.
func (r Report) OK() bool {
	return !slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == Fail })
}

// Run examines this host.
func Run(ctx context.Context, options Options) Report {
	return thisHost().examine(ctx, options)
}

func (h host) examine(ctx context.Context, options Options) Report {
	kvm := h.kvm()
	reflinks := h.reflinks(options.DataDir)
	driver, needsQEMU := h.checkDriver(ctx, options)
	return Report{Checks: slices.Concat(
		[]Check{h.checkRoot(), h.checkArchitecture()},
		h.checkPrograms(needsQEMU, !reflinks),
		[]Check{h.checkPostgres()},
		h.checkKernel(!reflinks),
		[]Check{
			h.checkCgroups(),
			checkReflinks(options.DataDir, reflinks),
			h.checkDisk(options.DataDir),
			h.checkMemory(),
			checkKVM(kvm),
			checkBinaries(ctx, options, kvm == nil),
			driver,
		},
		h.checkProduction(),
	)}
}

func pass(name, detail string) Check { return Check{Name: name, Status: OK, Detail: detail} }

func warn(name, detail, fix string) Check {
	return Check{Name: name, Status: Warn, Detail: detail, Fix: fix}
}

func fail(name, detail, fix string) Check {
	return Check{Name: name, Status: Fail, Detail: detail, Fix: fix}
}

// lack fails if this host needs the thing that is missing, and otherwise warns.
func lack(needed bool, name, detail, fix string) Check {
	if needed {
		return fail(name, detail, fix)
	}
	return warn(name, detail+"; this host can do without", fix)
}
