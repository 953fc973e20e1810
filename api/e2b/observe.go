package e2b

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"paddock/egress/egresslog"
	"paddock/egress/spool"
	"paddock/fleet"
	"paddock/fleet/access"
	"paddock/tenants"
)

type metric struct {
	Time        time.Time `json:"timestamp"`
	Unix        int64     `json:"timestampUnix"`
	CPUs        int       `json:"cpuCount"`
	CPUPercent  float64   `json:"cpuUsedPct"`
	MemoryUsed  int64     `json:"memUsed"`
	MemoryTotal int64     `json:"memTotal"`
	MemoryCache int64     `json:"memCache"`
	DiskUsed    int64     `json:"diskUsed"`
	DiskTotal   int64     `json:"diskTotal"`
}

func (f *front) metrics(c *call) (reply, error) {
	start, startErr := c.number("start")
	end, endErr := c.number("end")
	if err := cmp.Or(startErr, endErr); err != nil {
		return reply{}, err
	}
	samples, err := f.Access.Metrics(c.ctx, access.Target{Caller: c.caller, Sandbox: c.sandbox()}, time.Unix(int64(start), 0))
	if err != nil {
		return reply{}, err
	}
	samples = slices.DeleteFunc(samples, func(s access.Sample) bool { return c.query.Has("end") && s.Time.Unix() > int64(end) })
	return answer(http.StatusOK, convertAll(samples, func(s access.Sample) metric {
		return metric{s.Time, s.Time.Unix(), s.CPUs, s.CPUPercent, s.MemoryUsed, s.MemoryTotal, s.MemoryCache, s.DiskUsed, s.DiskTotal}
	}))
}

type logEntry struct {
	Time    time.Time         `json:"timestamp"`
	Level   string            `json:"level"`
	Message string            `json:"message"`
	Fields  map[string]string `json:"fields"`
}

// logLine is an entry as the CLI reads it: one flat object, as text.
type logLine struct {
	Time time.Time `json:"timestamp"`
	Line string    `json:"line"`
}

func (e logEntry) line() logLine {
	flat := map[string]string{"level": e.Level, "message": e.Message}
	maps.Copy(flat, e.Fields)
	text, _ := json.Marshal(flat) // cannot fail
	return logLine{e.Time, string(text)}
}

// logs gives a sandbox's changes of state and its egress log, oldest first, also after it has ended.
func (f *front) logs(c *call) (reply, error) {
	start, startErr := c.number("start")
	limit, limitErr := c.number("limit")
	limit, sizeErr := tenants.PageSize(cmp.Or(limit, tenants.MaxPageSize))
	if err := cmp.Or(startErr, limitErr, sizeErr); err != nil {
		return reply{}, err
	}
	since := time.UnixMilli(int64(min(start, 1<<47)))
	entries, err := f.lifecycleEntries(c, since, limit)
	if err != nil {
		return reply{}, err
	}
	traffic, err := f.Outbound.Log.List(c.ctx, c.caller, egresslog.Filter{Sandbox: c.sandbox(), Since: since}, tenants.PageRequest{Limit: limit})
	if err != nil {
		return reply{}, err
	}
	entries = slices.Concat(entries, convertAll(traffic.Items, egressEntry))
	slices.SortStableFunc(entries, func(a, b logEntry) int { return a.Time.Compare(b.Time) })
	entries = entries[:min(len(entries), limit)]
	return answer(http.StatusOK, struct {
		Lines   []logLine  `json:"logs"`
		Entries []logEntry `json:"logEntries"`
	}{convertAll(entries, logEntry.line), append([]logEntry{}, entries...)})
}

func (f *front) lifecycleEntries(c *call, since time.Time, limit int) (entries []logEntry, err error) {
	for page := (tenants.PageRequest{Limit: tenants.MaxPageSize}); ; {
		events, err := f.Fleet.Events(c.ctx, c.caller, c.sandbox(), page)
		for _, e := range events.Items {
			if !e.Time.Before(since) {
				entries = append(entries, lifecycleEntry(e))
			}
		}
		if page.Cursor = events.Next; err != nil || page.Cursor == "" || len(entries) >= limit {
			return entries, err
		}
	}
}

func lifecycleEntry(e fleet.Event) logEntry {
	entry := logEntry{e.Time.UTC(), "info", "the sandbox is " + string(e.State), map[string]string{"logger": "lifecycle", "cause": e.Cause}}
	if e.State == fleet.Failed {
		entry.Level = "error"
	}
	return entry
}

func egressEntry(e egresslog.Entry) logEntry {
	entry := logEntry{e.Time.UTC(), "debug", e.Reason, map[string]string{
		"logger": "egress", "decision": string(e.Decision), "kind": string(e.Kind), "host": e.Host, "port": strconv.Itoa(e.Port),
	}}
	if e.Decision == spool.Deny {
		entry.Level = "warn"
	}
	return entry
}
