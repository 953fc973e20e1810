package client

import (
	"context"
	"io"
	"time"

	"paddock/api/wire"
)

// UsageQuery selects the usage that matches all of its fields that are set, and says how to group it.
type UsageQuery struct {
	From, To  time.Time // the default is this month so far, or all of a sandbox's life
	Interval  string    // "hour" or "day"
	GroupBy   string    // "sandbox", "template", "subject" or "label:NAME"
	SandboxID string
	Template  string
	Subject   string
	Labels    map[string]string
}

func (q UsageQuery) apply(r request) request {
	for name, t := range map[string]time.Time{"from": q.From, "to": q.To} {
		if !t.IsZero() {
			r = r.with(name, t.UTC().Format(time.RFC3339))
		}
	}
	for name, value := range q.Labels {
		r.query.Add("label", name+"="+value)
	}
	return r.with("interval", q.Interval).with("group_by", q.GroupBy).
		with("sandbox_id", q.SandboxID).with("template", q.Template).with("subject", q.Subject)
}

// Usage returns usage and its cost, up to the last minute.
func (c *Client) Usage(ctx context.Context, query UsageQuery) (wire.Usage, error) {
	return call[wire.Usage](ctx, c, query.apply(get("usage")))
}

// ExportUsage streams usage as CSV. The caller closes the result.
func (c *Client) ExportUsage(ctx context.Context, query UsageQuery) (io.ReadCloser, error) {
	return c.open(ctx, query.apply(get("usage", "export")))
}

// Quota returns the tenant's plan, its limits, and how much of each is in use.
func (c *Client) Quota(ctx context.Context) (wire.Quota, error) {
	return call[wire.Quota](ctx, c, get("quota"))
}
