package api

import (
	"context"
	"time"

	"paddock/api/wire"
	"paddock/egress/egresslog"
	"paddock/egress/spool"
	"paddock/tenants/id"
)

func (s *server) egressLogRoutes() {
	route(s, "GET /v1/egress-log", "listEgressLog", "Read or follow the gateway's decisions, oldest first", s.listEgressLog)
	route(s, "GET /v1/sandboxes/{id}/egress-suggestion", "suggestEgress", "Draft the tightest rules for what a sandbox has done", s.suggestEgress)
}

func (s *server) listEgressLog(ctx context.Context, in *struct {
	SubjectPaging
	Sandbox  id.Sandbox     `query:"sandbox_id"`
	Host     string         `query:"host" doc:"A name, *.name or an address."`
	Decision spool.Decision `query:"decision" enum:"allow,deny"`
	Since    time.Time      `query:"since"`
},
) (*body[wire.EgressLog], error) {
	filter := egresslog.Filter{Sandbox: in.Sandbox, Subject: in.Subject, Host: in.Host, Decision: in.Decision, Since: in.Since}
	return answer(func(page egresslog.Page) wire.EgressLog {
		return wire.EgressLog{
			List:         wire.List[wire.EgressEntry]{Items: convertAll(page.Items, egressEntryOnWire), NextCursor: orNull(page.Next)},
			ResumeCursor: page.Resume,
		}
	})(s.Outbound.Log.List(ctx, callerOf(ctx), filter, in.request()))
}

func (s *server) suggestEgress(ctx context.Context, in *InSandbox) (*body[wire.EgressSuggestion], error) {
	draft, partial, err := s.Outbound.Suggest(ctx, callerOf(ctx), in.ID)
	if err != nil {
		return nil, err
	}
	return &body[wire.EgressSuggestion]{wire.EgressSuggestion{Rules: rulesOnWire(draft), Partial: partial}}, nil
}

func egressEntryOnWire(e egresslog.Entry) wire.EgressEntry {
	return wire.EgressEntry{
		ID: e.ID, Time: e.Time.UTC(), SandboxID: string(e.Sandbox), Subject: e.Subject, Kind: string(e.Kind), Host: e.Host, Port: e.Port,
		Method: e.Method, Path: e.Path, Decision: string(e.Decision), ReportOnly: e.ReportOnly, Profile: e.Profile, Rule: e.Rule, Reason: e.Reason,
		Status: e.Status, BytesSent: e.BytesSent, BytesReceived: e.BytesReceived, Secrets: asStrings(e.Secrets), Pending: e.Pending, Dropped: e.Dropped,
	}
}
