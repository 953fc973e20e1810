package wire

import "time"

// Usage is what was used from one hour to another.
type Usage struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	UsageAmount
	Items []UsageRow `json:"items" nullable:"false" doc:"By start, then group. There is none where nothing was used."`
}

// UsageRow is the usage of one group in one interval.
type UsageRow struct {
	Start time.Time `json:"start"`
	Group string    `json:"group" doc:"The sandbox, template, subject or label's value. Empty without group_by, and for usage that has none."`
	UsageAmount
}

// UsageAmount is usage in the units of its prices.
type UsageAmount struct {
	VCPUSeconds      float64     `json:"vcpu_seconds" doc:"Reserved: vCPUs times the time spent running."`
	CPUUsedSeconds   float64     `json:"cpu_used_seconds" doc:"The part of vcpu_seconds in which a CPU was busy."`
	MemoryGiBSeconds float64     `json:"memory_gib_seconds" doc:"Running or paused."`
	StorageGiBHours  float64     `json:"storage_gib_hours" doc:"Suspended sandboxes, checkpoints and templates."`
	EgressBytes      int64       `json:"egress_bytes" doc:"Sent through the gateway."`
	CostUSD          string      `json:"cost_usd" doc:"A decimal, at the present plan's prices, before credit and fees."`
	Ledger           LedgerUnits `json:"ledger"`
}

// LedgerUnits is usage in the whole units that it is kept and billed in.
type LedgerUnits struct {
	VCPUMillis        int64 `json:"vcpu_ms"`
	CPUUsedMillis     int64 `json:"cpu_used_ms"`
	MemoryMiBMillis   int64 `json:"memory_mib_ms"`
	StorageKiBSeconds int64 `json:"storage_kib_seconds"`
}

// Quota is what a tenant may have, and how much of it is in use.
type Quota struct {
	Plan   QuotaPlan    `json:"plan"`
	Holds  []QuotaHold  `json:"holds" nullable:"false" doc:"While there is one, nothing may start. The gravest is first."`
	Limits []QuotaLimit `json:"limits" nullable:"false"`
}

// QuotaPlan is a plan with its prices, which are decimals.
type QuotaPlan struct {
	Name               string `json:"name"`
	Title              string `json:"title"`
	CPU                string `json:"cpu" enum:"reserved,used" doc:"Whether vcpu_seconds or cpu_used_seconds is billed."`
	MonthlyFeeUSD      string `json:"monthly_fee_usd"`
	MonthlyCreditUSD   string `json:"monthly_credit_usd"`
	VCPUSecondUSD      string `json:"vcpu_second_usd"`
	MemoryGiBSecondUSD string `json:"memory_gib_second_usd"`
	StorageGiBHourUSD  string `json:"storage_gib_hour_usd"`
	EgressGiBUSD       string `json:"egress_gib_usd"`
}

// QuotaHold is one reason for which a tenant is on hold.
type QuotaHold struct {
	Reason string `json:"reason" doc:"closing, frozen, payment_failed, spending_cap or credit_spent."`
	Detail string `json:"detail" doc:"The way out."`
}

// QuotaLimit is one limit.
type QuotaLimit struct {
	Name       string `json:"name"`
	Limit      *int64 `json:"limit" doc:"Null is unlimited."`
	Used       *int64 `json:"used" doc:"Null for a limit on each sandbox."`
	Overridden bool   `json:"overridden" doc:"Whether it is this tenant's own, and not the plan's."`
}
