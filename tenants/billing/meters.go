package billing

import (
	"context"
	"slices"

	"paddock/tenants/billing/stripeapi"
	"paddock/tenants/quota"
	"paddock/tenants/usage"
)

// The names of Stripe's meters and products. They are stored, so they never change.
const (
	MeterCPU     = "paddock_vcpu_seconds"
	MeterMemory  = "paddock_memory_gib_seconds"
	MeterStorage = "paddock_storage_gib_hours"
	MeterEgress  = "paddock_egress_gib"
)

// meter is one of the ledger's quantities as Stripe counts it.
type meter struct {
	stripeapi.Meter
	per   int64 // of the ledger's units make one of Stripe's
	price func(*quota.Prices) *quota.Money
}

var meters = []meter{
	{stripeapi.Meter{Name: MeterCPU, Title: "vCPU-seconds"}, usage.PerVCPUSecond, func(p *quota.Prices) *quota.Money { return &p.VCPUSecond }},
	{stripeapi.Meter{Name: MeterMemory, Title: "Memory, GiB-seconds"}, usage.PerMemoryGiBSecond, func(p *quota.Prices) *quota.Money { return &p.MemoryGiBSecond }},
	{stripeapi.Meter{Name: MeterStorage, Title: "Storage, GiB-hours"}, usage.PerStorageGiBHour, func(p *quota.Prices) *quota.Money { return &p.StorageGiBHour }},
	{stripeapi.Meter{Name: MeterEgress, Title: "Egress, GiB"}, usage.PerEgressGiB, func(p *quota.Prices) *quota.Money { return &p.EgressGiB }},
}

// amounts is usage in the ledger's units, by the name of each meter.
type amounts map[string]int64

func amountsOf(t usage.Totals, cpuUsed bool) amounts {
	cpu := t.VCPUMillis
	if cpuUsed {
		cpu = t.CPUUsedMillis
	}
	return amounts{MeterCPU: cpu, MeterMemory: t.MemoryMiBMillis, MeterStorage: t.StorageKiBSeconds, MeterEgress: t.EgressBytes}
}

func (a amounts) add(more amounts) {
	for name, amount := range more {
		a[name] += amount
	}
}

// units rounds down to Stripe's. Only a tenant's total over all its periods is ever rounded.
func (a amounts) units(m meter) int64 { return a[m.Name] / m.per }

func offerOf(plan quota.Plan) stripeapi.Offer {
	offer := stripeapi.Offer{
		Plan: string(plan.Name), Title: "Paddock " + plan.Title,
		FeeCents: int64(plan.MonthlyFee / quota.Cent), CreditCents: int64(plan.MonthlyCredit / quota.Cent),
	}
	for _, m := range meters {
		offer.Rates = append(offer.Rates, stripeapi.Rate{
			Meter: m.Meter, NanoDollars: int64(*m.price(&plan.Prices)), Used: m.Name == MeterCPU && plan.CPU == quota.CPUUsed,
		})
	}
	return offer
}

// onTerms returns a plan with the fee, credit and prices that a subscriber's invoices have.
func onTerms(plan quota.Plan, terms stripeapi.Terms) quota.Plan {
	plan.MonthlyFee, plan.MonthlyCredit = quota.Money(terms.FeeCents)*quota.Cent, quota.Money(terms.CreditCents)*quota.Cent
	if plan.CPU = quota.CPUReserved; terms.CPUUsed {
		plan.CPU = quota.CPUUsed
	}
	for _, m := range meters {
		if price, known := terms.NanoDollars[m.Name]; known {
			*m.price(&plan.Prices) = quota.Money(price)
		}
	}
	return plan
}

// Setup makes what Stripe needs to sell every plan but the free one. It is safe to repeat.
func (s *Service) Setup(ctx context.Context) ([]stripeapi.Object, error) {
	if s.config.Stripe == nil {
		return nil, errNoStripe()
	}
	plans, err := quota.Plans(ctx, s.config.DB.System())
	if err != nil {
		return nil, err
	}
	var offers []stripeapi.Offer
	for _, plan := range slices.DeleteFunc(plans, isFree) {
		offers = append(offers, offerOf(plan))
	}
	return s.config.Stripe.Setup(ctx, offers)
}
