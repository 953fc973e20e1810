package client

import (
	"context"
	"io"
	"iter"
	"strconv"

	"paddock/api/wire"
)

// AuditFilter selects the audit entries that match all of its fields that are set.
type AuditFilter struct {
	After   int64 // a Seq
	Subject string
	Action  string
	Target  string
}

func (f AuditFilter) apply(r request) request {
	if f.After != 0 {
		r = r.with("after", strconv.FormatInt(f.After, 10))
	}
	return r.with("subject", f.Subject).with("action", f.Action).with("target", f.Target)
}

// Audit lists audit entries, oldest first.
func (c *Client) Audit(ctx context.Context, filter AuditFilter) iter.Seq2[wire.AuditEntry, error] {
	return list[wire.AuditEntry](ctx, c, filter.apply(get("audit")), "after")
}

// ExportAudit streams audit entries in the format "csv" or "jsonl". The caller closes the result.
func (c *Client) ExportAudit(ctx context.Context, format string, filter AuditFilter) (io.ReadCloser, error) {
	return c.open(ctx, filter.apply(get("audit", "export")).with("format", format))
}
