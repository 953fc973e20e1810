package api

import (
	"context"

	"github.com/danielgtaylor/huma/v2"

	"paddock/api/wire"
	"paddock/tenants/audit"
)

// AuditFilter selects entries of the audit log.
type AuditFilter struct {
	After   int64  `query:"after" minimum:"0" doc:"Only entries with a greater seq."`
	Subject string `query:"subject"`
	Action  string `query:"action"`
	Target  string `query:"target"`
}

var exportTypes = map[audit.Format]string{audit.CSV: "text/csv", audit.JSONLines: "application/x-ndjson"}

func (s *server) auditRoutes() {
	route(s, "GET /v1/audit", "listAudit", "Read the audit log, oldest first", s.listAudit)
	route(s, "GET /v1/audit/export", "exportAudit", "Download the audit log", s.exportAudit,
		streams("Every matching entry.", exportTypes[audit.CSV], exportTypes[audit.JSONLines]))
}

func (s *server) listAudit(ctx context.Context, in *struct {
	AuditFilter
	Cursor int64 `query:"cursor" minimum:"0" doc:"The next_cursor of the page before; the same as after."`
	Limit  int   `query:"limit" minimum:"1" maximum:"1000" doc:"Default 100."`
},
) (*body[wire.List[wire.AuditEntry]], error) {
	in.After = max(in.After, in.Cursor)
	return answerPage(func(e audit.Event) wire.AuditEntry {
		return wire.AuditEntry{
			Seq: e.Seq, Time: e.Time.UTC(), Actor: e.Actor, Subject: e.Subject, Action: e.Action, Target: e.Target,
			Outcome: string(e.Outcome), Code: e.Code, IP: e.IP, RequestID: string(e.Request),
		}
	})(s.Audit.List(ctx, callerOf(ctx), audit.Filter(in.AuditFilter), in.Limit))
}

func (s *server) exportAudit(ctx context.Context, in *struct {
	AuditFilter
	Format audit.Format `query:"format" enum:"csv,jsonl" default:"jsonl"`
},
) (*huma.StreamResponse, error) {
	return &huma.StreamResponse{Body: func(huma.Context) {
		reply := exchangeOf(ctx).reply
		reply.Header().Set("Content-Type", exportTypes[in.Format]+"; charset=utf-8")
		err := s.Audit.Export(ctx, callerOf(ctx), audit.Filter(in.AuditFilter), in.Format, clientWriter{reply})
		switch {
		case err == nil:
		case reply.BytesWritten() == 0:
			writeProblem(reply, newProblem(ctx, err))
		default:
			abort(ctx, err)
		}
	}}, nil
}
