package api

import (
	"context"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"paddock/api/wire"
	"paddock/tenants/id"
	"paddock/tenants/quota"
	"paddock/tenants/usage"
)

// UsageQuery selects and groups usage.
type UsageQuery struct {
	From     time.Time      `query:"from" doc:"Rounded down to the hour. The default is the start of the month in UTC, or of the sandbox's life."`
	To       time.Time      `query:"to" doc:"Rounded up to the hour. The default is now."`
	Interval usage.Interval `query:"interval" enum:"hour,day" doc:"In UTC. The default is one row for the whole time."`
	GroupBy  usage.Grouping `query:"group_by" doc:"sandbox, template, subject or label:NAME."`
	Sandbox  id.Sandbox     `query:"sandbox_id"`
	Template string         `query:"template"`
	Subject  string         `query:"subject"`
	Labels   []string       `query:"label,explode" doc:"NAME=value; all must match."`
}

func (s *server) usageRoutes() {
	route(s, "GET /v1/usage", "getUsage", "Read usage and its cost, up to the last minute", s.getUsage)
	route(s, "GET /v1/usage/export", "exportUsage", "Download usage as CSV", s.exportUsage, streams("A header, and the rows.", "text/csv"))
	route(s, "GET /v1/quota", "getQuota", "Read the plan, its limits and how much of each is in use", s.getQuota)
}

func (s *server) usageReport(ctx context.Context, in *UsageQuery) (usage.Report, error) {
	labels, err := labelFilter(in.Labels)
	if err != nil {
		return usage.Report{}, err
	}
	return s.Usage.Report(ctx, callerOf(ctx), usage.Query{
		From: in.From, To: in.To, Interval: in.Interval, GroupBy: in.GroupBy, Sandbox: in.Sandbox, Template: in.Template, Subject: in.Subject, Labels: labels,
	})
}

func (s *server) getUsage(ctx context.Context, in *UsageQuery) (*body[wire.Usage], error) {
	return answer(func(r usage.Report) wire.Usage {
		return wire.Usage{From: r.From, To: r.To, UsageAmount: amountOnWire(r.Total, r.Plan), Items: convertAll(r.Rows, func(row usage.Row) wire.UsageRow {
			return wire.UsageRow{Start: row.Start, Group: row.Group, UsageAmount: amountOnWire(row.Totals, r.Plan)}
		})}
	})(s.usageReport(ctx, in))
}

func (s *server) exportUsage(ctx context.Context, in *UsageQuery) (*huma.StreamResponse, error) {
	report, err := s.usageReport(ctx, in)
	if err != nil {
		return nil, err
	}
	return &huma.StreamResponse{Body: func(huma.Context) {
		reply := exchangeOf(ctx).reply
		reply.Header().Set("Content-Type", "text/csv; charset=utf-8")
		if err := report.WriteCSV(clientWriter{reply}); err != nil {
			abort(ctx, err)
		}
	}}, nil
}

func (s *server) getQuota(ctx context.Context, _ *struct{}) (*body[wire.Quota], error) {
	return answer(QuotaOnWire)(s.Quota.Status(ctx, callerOf(ctx)))
}

func amountOnWire(t usage.Totals, plan quota.Plan) wire.UsageAmount {
	return wire.UsageAmount{
		VCPUSeconds: t.VCPUSeconds(), CPUUsedSeconds: t.CPUUsedSeconds(), MemoryGiBSeconds: t.MemoryGiBSeconds(),
		StorageGiBHours: t.StorageGiBHours(), EgressBytes: t.EgressBytes, CostUSD: t.Cost(plan).Decimal(),
		Ledger: wire.LedgerUnits{
			VCPUMillis: t.VCPUMillis, CPUUsedMillis: t.CPUUsedMillis, MemoryMiBMillis: t.MemoryMiBMillis, StorageKiBSeconds: t.StorageKiBSeconds,
		},
	}
}

// QuotaOnWire gives a status its JSON form, which the operator's commands print too.
func QuotaOnWire(status quota.Status) wire.Quota {
	plan := status.Plan
	return wire.Quota{
		Plan: wire.QuotaPlan{
			Name: string(plan.Name), Title: plan.Title, CPU: string(plan.CPU),
			MonthlyFeeUSD: plan.MonthlyFee.Decimal(), MonthlyCreditUSD: plan.MonthlyCredit.Decimal(),
			VCPUSecondUSD: plan.Prices.VCPUSecond.Decimal(), MemoryGiBSecondUSD: plan.Prices.MemoryGiBSecond.Decimal(),
			StorageGiBHourUSD: plan.Prices.StorageGiBHour.Decimal(), EgressGiBUSD: plan.Prices.EgressGiB.Decimal(),
		},
		Holds: convertAll(status.Holds, func(reason quota.Reason) wire.QuotaHold {
			return wire.QuotaHold{Reason: string(reason), Detail: reason.Refusal().Message}
		}),
		Limits: convertAll(quota.AllLimits(), func(name quota.Limit) wire.QuotaLimit {
			limit := wire.QuotaLimit{Name: string(name)}
			if value := status.Limits.Of(name); value != quota.Unlimited {
				limit.Limit = &value
			}
			if used, counted := status.Used[name]; counted {
				limit.Used = &used
			}
			_, limit.Overridden = status.Overrides[name]
			return limit
		}),
	}
}
