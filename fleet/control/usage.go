package control

import (
	"context"
	"net/http"
	"runtime"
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

	// turns holds a token for each report that is being recorded. One takes as long as
	// ten creates, so those that coincide must leave cores and connections to tenants.
	turns chan struct{}
}

// Handler returns the service's path and handler, to stand behind a Gate.
func (u Usage) Handler() (string, http.Handler) {
	u.turns = make(chan struct{}, min(max(1, runtime.GOMAXPROCS(0)/2), db.PoolSize/4))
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
	if u.turns != nil {
		select {
		case u.turns <- struct{}{}:
			defer func() { <-u.turns }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return usage.Record(ctx, u.DB, node, runs)
}
