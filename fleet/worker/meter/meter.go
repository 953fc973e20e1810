// Package meter counts what a worker's sandboxes use, and reports it. Time is
// counted only while the worker is there to see it, so nothing is billed after a
// worker's last sign of life. What no server has taken is kept in a file.
package meter

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"paddock/fleet/workerpb"
)

const (
	// ReportPeriod is how often runs that go on are reported, and so the most that a crash leaves unbilled.
	// The servers of a large fleet ask for a longer one, of up to maxPeriod.
	ReportPeriod = 10 * time.Second
	maxPeriod    = time.Minute
	// endedPeriod is how soon a run that has ended is.
	endedPeriod = time.Second
	// MaxEnded is how many ended runs wait for a server. Beyond it the oldest go unbilled.
	MaxEnded = 100_000

	runsPerRequest = 1000
	reportTimeout  = 30 * time.Second
	// lastReportTimeout is how long a worker's shutdown waits for a server.
	lastReportTimeout = 2 * time.Second
)

// VM is a sandbox's machine as the meter sees it. A change of any of the first three begins a run.
type VM struct {
	ID     string
	Seq    int64
	Paused bool
	// Read returns the machine's counters, with zero for one that can no longer be read.
	Read func() Counters
}

// Counters only grow during a machine's life.
type Counters struct {
	CPU         time.Duration
	EgressBytes int64
}

// Config describes a meter.
type Config struct {
	File   string
	Server workerpb.UsageServiceClient
	Now    func() time.Time
	Log    *slog.Logger
}

// Meter is safe for concurrent use, except that calls about one sandbox must take
// turns, and so must calls of Report.
type Meter struct {
	config Config
	kept   bool // the file may exist
	period time.Duration

	mu    sync.Mutex
	open  map[string]*run // by sandbox
	ended []reading
}

type run struct {
	vm    VM
	began time.Time
	base  Counters
	last  reading // under the Meter's mu
}

// Open returns a meter that has yet to report what an earlier one left in the file.
func Open(config Config) (*Meter, error) {
	left, err := load(config.File)
	return &Meter{config: config, kept: true, period: ReportPeriod, open: map[string]*run{}, ended: left}, err
}

// Follow meters a sandbox from now on as having vm.
func (m *Meter) Follow(sandbox string, vm VM) {
	old := m.find(sandbox)
	if old != nil && old.vm.ID == vm.ID && old.vm.Seq == vm.Seq && old.vm.Paused == vm.Paused {
		return
	}
	next := &run{vm: vm, base: vm.Read(), began: m.config.Now()}
	next.last = reading{Sandbox: sandbox, ID: rand.Text(), Seq: vm.Seq, Paused: vm.Paused, At: next.began}
	final := next.base
	if old != nil && old.vm.ID != vm.ID {
		final = old.vm.Read()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.end(old, final, next.began)
	m.open[sandbox] = next
}

// Stop ends the metering of a sandbox, if there is any.
func (m *Meter) Stop(sandbox string) {
	if old := m.find(sandbox); old != nil {
		final := old.vm.Read()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.end(old, final, m.config.Now())
	}
}

func (m *Meter) find(sandbox string) *run {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.open[sandbox]
}

func (m *Meter) end(r *run, final Counters, now time.Time) {
	if r != nil {
		r.note(final, now)
		m.ended = append(m.ended, r.last)
		delete(m.open, r.last.Sandbox)
	}
}

func (r *run) note(counters Counters, now time.Time) {
	r.last.At, r.last.ElapsedMillis = now, now.Sub(r.began).Milliseconds()
	r.last.CPUUsedMillis = max(r.last.CPUUsedMillis, (counters.CPU - r.base.CPU).Milliseconds())
	r.last.EgressBytes = max(r.last.EgressBytes, counters.EgressBytes-r.base.EgressBytes)
}

// Run reports until ctx ends, and then once more.
func (m *Meter) Run(ctx context.Context) {
	ticker := time.NewTicker(endedPeriod)
	defer ticker.Stop()
	for failing, due := false, time.Now().Add(ReportPeriod); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case now := <-ticker.C:
			all := !now.Before(due)
			if all {
				due = now.Add(m.period - endedPeriod/2)
			} else if failing {
				continue
			}
			err := m.report(ctx, all)
			if err != nil && !failing && ctx.Err() == nil {
				m.config.Log.Warn("usage cannot be reported, and is kept until it can", "error", err)
			}
			failing = err != nil
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastReportTimeout)
	defer cancel()
	if err := m.Report(ctx); err != nil {
		m.config.Log.Warn("the last usage is left for the next start to report", "error", err)
	}
}

// Report sends every run as it is now. If that fails, they are written to the file.
func (m *Meter) Report(ctx context.Context) error { return m.report(ctx, true) }

// Period is how often Run reports the runs that go on. It takes turns with Report.
func (m *Meter) Period() time.Duration { return m.period }

func (m *Meter) report(ctx context.Context, all bool) error {
	var going []reading
	if all {
		going = m.readOpen()
	}
	m.mu.Lock()
	m.ended = m.ended[max(0, len(m.ended)-MaxEnded):]
	ended := slices.Clone(m.ended)
	m.mu.Unlock()
	readings := slices.Concat(ended, going)
	for part := range slices.Chunk(readings, runsPerRequest) {
		if err := m.send(ctx, part); err != nil {
			m.kept = true
			return errors.Join(err, store(m.config.File, readings))
		}
	}
	m.mu.Lock()
	m.ended = slices.Delete(m.ended, 0, len(ended))
	m.mu.Unlock()
	if !all || !m.kept {
		return nil
	}
	m.kept = false
	return os.RemoveAll(m.config.File)
}

// readOpen reads counters without the lock, so that no sandbox's start waits for them.
func (m *Meter) readOpen() (readings []reading) {
	m.mu.Lock()
	runs := maps.Clone(m.open)
	m.mu.Unlock()
	for sandbox, r := range runs {
		counters := r.vm.Read()
		m.mu.Lock()
		if m.open[sandbox] == r {
			r.note(counters, m.config.Now())
			readings = append(readings, r.last)
		}
		m.mu.Unlock()
	}
	return readings
}

func (m *Meter) send(ctx context.Context, readings []reading) error {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	request, now := &workerpb.ReportUsageRequest{}, m.config.Now()
	for _, r := range readings {
		request.Runs = append(request.Runs, &workerpb.UsageRun{
			SandboxId: r.Sandbox, Id: r.ID, Seq: r.Seq, Paused: r.Paused, AgeMillis: now.Sub(r.At).Milliseconds(),
			ElapsedMillis: r.ElapsedMillis, CpuUsedMillis: r.CPUUsedMillis, EgressBytes: r.EgressBytes,
		})
	}
	reply, err := m.config.Server.ReportUsage(ctx, request)
	if asked := time.Duration(reply.GetPeriodMillis()) * time.Millisecond; asked != 0 {
		m.period = min(max(asked, ReportPeriod), maxPeriod)
	}
	return err
}
