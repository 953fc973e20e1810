package usage

import (
	"math"
	"math/big"

	"paddock/tenants/quota"
)

// How many of the ledger's units make one of those that prices are in.
const (
	PerVCPUSecond      = 1000
	PerMemoryGiBSecond = 1000 << 10
	PerStorageGiBHour  = 3600 << 20
	PerEgressGiB       = 1 << 30
)

// Totals is an amount of usage, in the ledger's units.
type Totals struct {
	VCPUMillis        int64 // reserved: vCPUs times the time spent running
	CPUUsedMillis     int64 // really used, which is never more
	MemoryMiBMillis   int64 // running or paused
	StorageKiBSeconds int64
	EgressBytes       int64
}

// Add returns the sum of two amounts.
func (t Totals) Add(more Totals) Totals {
	return t.combine(more, func(a, b int64) int64 { return a + b })
}

// Sub returns what is left of t without less.
func (t Totals) Sub(less Totals) Totals {
	return t.combine(less, func(a, b int64) int64 { return a - b })
}

func (t Totals) combine(u Totals, f func(a, b int64) int64) Totals {
	return Totals{
		f(t.VCPUMillis, u.VCPUMillis), f(t.CPUUsedMillis, u.CPUUsedMillis), f(t.MemoryMiBMillis, u.MemoryMiBMillis),
		f(t.StorageKiBSeconds, u.StorageKiBSeconds), f(t.EgressBytes, u.EgressBytes),
	}
}

// BilledCPUMillis is the CPU time that a plan charges for.
func (t Totals) BilledCPUMillis(plan quota.Plan) int64 {
	if plan.CPU == quota.CPUUsed {
		return t.CPUUsedMillis
	}
	return t.VCPUMillis
}

// Cost is the price of the usage, before any credit or fee. Each meter's part is
// rounded down to a billionth of a dollar, so add Totals first and price them last.
func (t Totals) Cost(plan quota.Plan) quota.Money {
	sum := new(big.Int)
	add := func(amount, per int64, price quota.Money) {
		part := new(big.Int).Mul(big.NewInt(amount), big.NewInt(int64(price)))
		sum.Add(sum, part.Quo(part, big.NewInt(per)))
	}
	add(t.BilledCPUMillis(plan), PerVCPUSecond, plan.Prices.VCPUSecond)
	add(t.MemoryMiBMillis, PerMemoryGiBSecond, plan.Prices.MemoryGiBSecond)
	add(t.StorageKiBSeconds, PerStorageGiBHour, plan.Prices.StorageGiBHour)
	add(t.EgressBytes, PerEgressGiB, plan.Prices.EgressGiB)
	if !sum.IsInt64() {
		return math.MaxInt64
	}
	return quota.Money(sum.Int64())
}

// VCPUSeconds is for showing, like the next three. Money is never reckoned from them.
func (t Totals) VCPUSeconds() float64 { return float64(t.VCPUMillis) / PerVCPUSecond }

// CPUUsedSeconds is CPUUsedMillis in seconds.
func (t Totals) CPUUsedSeconds() float64 { return float64(t.CPUUsedMillis) / PerVCPUSecond }

// MemoryGiBSeconds is MemoryMiBMillis in the unit of its price.
func (t Totals) MemoryGiBSeconds() float64 { return float64(t.MemoryMiBMillis) / PerMemoryGiBSecond }

// StorageGiBHours is StorageKiBSeconds in the unit of its price.
func (t Totals) StorageGiBHours() float64 { return float64(t.StorageKiBSeconds) / PerStorageGiBHour }
