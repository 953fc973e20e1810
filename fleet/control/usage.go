package control

import (
	"context"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"paddock/fleet/workerpb"
	"paddock/tenants/db"
	"paddock/tenants/id"
	"paddock/tenants/usage"
)

// Usage implements workerpb.UsageServiceHandler.
type Usage struct {
	DB  *db.DB
	Now func() time.Time
}

// Handler returns the service's path and handler, to stand behind a Gate.
func (u Usage) Handler() (string, http.Handler) {
	return withCaller(workerpb.NewUsageServiceHandler(u, connect.WithReadMaxBytes(workerpb.MaxMessageBytes)))
}

// ReportUsage implements workerpb.UsageServiceHandler.
func (u Usage) ReportUsage(ctx context.Context, request *workerpb.ReportUsageRequest) (*workerpb.ReportUsageResponse, error) {
	if err := u.Record(ctx, caller(ctx), request); err != nil {
		return nil, err
	}
	period, _ := usage.ReportPeriod(ctx, u.DB) // without one, the worker keeps its own
	return &workerpb.ReportUsageResponse{PeriodMillis: period.Milliseconds()}, nil
}

// Record puts a node's report in the ledger.
func (u Usage) Record(ctx context.Context, node id.Node, request *workerpb.ReportUsageRequest) error {
	now := u.Now()
	runs := make([]usage.Run, len(request.GetRuns()))
	for i, run := range request.GetRuns() {
		runs[i] = usage.Run{
			Sandbox: id.Sandbox(run.GetSandboxId()), ID: run.GetId(), Seq: run.GetSeq(), Paused: run.GetPaused(),
			ElapsedMillis: run.GetElapsedMillis(), CPUUsedMillis: run.GetCpuUsedMillis(), EgressBytes: run.GetEgressBytes(),
			ReadAt: now.Add(-max(0, time.Duration(run.GetAgeMillis())*time.Millisecond)),
		}
	}
	return usage.Record(ctx, u.DB, node, runs)
}
