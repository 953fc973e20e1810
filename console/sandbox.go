package console

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"paddock/egress/profiles"
	"paddock/fleet"
	"paddock/fleet/access"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/tenants/usage"
	"paddock/web"
)

const (
	chartSpan = time.Hour
	// guestPatience is how long a page waits for a guest, before it is shown without the answer.
	guestPatience = 8 * time.Second
	historyRows   = 20
	// historyPages bounds the search for the newest events of a sandbox that has very many.
	historyPages = 10
)

func (s *server) sandboxRoutes() {
	s.team("GET /sandboxes/{sandbox}", members.Viewer, s.showSandbox)
	s.team("GET /sandboxes/{sandbox}/version", members.Viewer, s.watchSandbox)
}

func (v *visit) sandbox() id.Sandbox { return id.Sandbox(v.param("sandbox")) }

func (v *visit) target() access.Target { return access.Target{Caller: v.caller, Sandbox: v.sandbox()} }

func (v *visit) tabPath(tab web.Tab) string {
	return v.path("/sandboxes/" + string(v.sandbox()) + string(tab))
}

// openTab reads the sandbox that the path names, and what each of its tabs shows of it.
func (s *server) openTab(v *visit, tab web.Tab) (fleet.Sandbox, web.Sandbox, error) {
	sb, err := s.Fleet.Sandbox(v.ctx, v.caller, v.sandbox())
	view := web.Sandbox{
		SandboxRow: sandboxRow(sb), Tab: tab, Self: v.tabPath(tab), Version: versionOf(sb),
		MayChange: v.caller.Has(tenants.SandboxesWrite), MayUse: v.caller.Has(tenants.SandboxesExec),
		Refusal: v.refusal(), Fork: v.formNamed("fork"), Checkpoint: v.formNamed("checkpoint"), MaxForks: fleet.MaxChildren,
	}
	if v.r.Method == http.MethodGet {
		view.Self = v.paging(view.Self, "").Self
	}
	return sb, view, err
}

func versionOf(sb fleet.Sandbox) string { return fmt.Sprintf("%s-%d", sb.State, sb.Generation) }

func (s *server) watchSandbox(v *visit) error {
	sb, err := s.Fleet.Sandbox(v.ctx, v.caller, v.sandbox())
	if err != nil {
		return err
	}
	return v.answerWatch(versionOf(sb))
}

// askGuest gives a guest guestPatience to answer.
func askGuest[T any](v *visit, ask func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(v.ctx, guestPatience)
	defer cancel()
	answer, err := ask(ctx)
	if err != nil && ctx.Err() != nil && v.ctx.Err() == nil {
		err = fault.New(fault.Guest, "guest_slow", "the sandbox did not answer within %s; it may be short of CPU or memory", web.Span(guestPatience))
	}
	return answer, err
}

func (s *server) showSandbox(v *visit) error {
	sb, view, err := s.openTab(v, web.TabOverview)
	if err != nil {
		return err
	}
	used, err := s.Usage.Report(v.ctx, v.caller, usage.Query{Sandbox: sb.ID})
	if err != nil {
		return err
	}
	detail := web.SandboxDetail{
		Disk: mebibytes(sb.Size.DiskMiB), Egress: cmp.Or(sb.Egress.Profile, profiles.OwnName), Parent: string(sb.Parent),
		Cost: dollars(used.Total.Cost(used.Plan)), OnTimeout: string(sb.Timing.OnTimeout), Generation: sb.Generation,
		OnNodeLoss: string(cmp.Or(sb.Timing.OnNodeLoss, fleet.SuspendOnLoss)), RecoveredFrom: string(sb.RecoveredFrom),
		Ended: orNever(sb.EndedAt), WakeAt: sb.Schedule.WakeAt,
	}
	if sb.Egress.Own != nil {
		detail.Egress = profiles.OwnName
	}
	if sb.Timing.IdleTimeout > 0 {
		detail.Idle = web.Span(sb.Timing.IdleTimeout)
	}
	if sb.Timing.CheckpointInterval > 0 {
		detail.CheckpointInterval = web.Span(sb.Timing.CheckpointInterval)
	}
	if detail.History, err = s.history(v); err != nil {
		return err
	}
	if sb.State == fleet.Running {
		samples, err := askGuest(v, func(ctx context.Context) ([]access.Sample, error) {
			return s.Access.Metrics(ctx, v.target(), time.Now().Add(-chartSpan))
		})
		if detail.NoCharts, err = excuse(err); err != nil {
			return err
		}
		detail.Charts = loadCharts(samples)
	}
	return v.page(web.SandboxPage(view, detail))
}

// history returns the newest events, newest first.
func (s *server) history(v *visit) ([]web.SandboxEvent, error) {
	var events []fleet.Event
	request := tenants.PageRequest{Limit: tenants.MaxPageSize}
	for range historyPages {
		page, err := s.Fleet.Events(v.ctx, v.caller, v.sandbox(), request)
		if err != nil {
			return nil, err
		}
		events = append(events, page.Items...)
		if request.Cursor = page.Next; page.Next == "" {
			break
		}
	}
	slices.Reverse(events)
	return each(events[:min(len(events), historyRows)], func(e fleet.Event) web.SandboxEvent {
		return web.SandboxEvent{Time: e.Time, State: string(e.State), Cause: e.Cause}
	}), nil
}

// loadCharts leaves out the samples whose time does not rise, since a guest can set its clock.
func loadCharts(samples []access.Sample) []web.Chart {
	var times []int64
	var cpu, memory []float64
	var last access.Sample
	for _, sample := range samples {
		if len(times) == 0 || sample.Time.Unix() > last.Time.Unix() {
			times, cpu, memory = append(times, sample.Time.Unix()), append(cpu, sample.CPUPercent), append(memory, float64(sample.MemoryUsed))
			last = sample
		}
	}
	if len(times) == 0 {
		return nil
	}
	return []web.Chart{
		{
			Title: "CPU", Note: web.Decimal(last.CPUPercent, 0) + "% of " + web.Plural(last.CPUs, "vCPU", "vCPUs"),
			Unit: web.InPercent, Max: 100, Times: times, Series: []web.Series{{Label: "Busy", Values: cpu}},
		},
		{
			Title: "Memory", Note: web.Bytes(last.MemoryUsed) + " of " + web.Bytes(last.MemoryTotal),
			Unit: web.InBytes, Max: float64(last.MemoryTotal), Times: times, Series: []web.Series{{Label: "Used", Values: memory}},
		},
	}
}
