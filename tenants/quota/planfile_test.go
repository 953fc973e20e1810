package quota_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"paddock/tenants/quota"
)

const samplePlans = `version: 1
plans:
  free:
    limits:
      sandboxes: 3
  team:
    title: Team
    self_serve: true
    monthly_fee: 19.99
    cpu: used
    prices:
      vcpu_second: 0.000035
    limits:
      sandboxes: 25
      vcpus: unlimited
`

func TestAFileChangesAndAddsPlans(t *testing.T) {
	want := quota.DefaultPlans()
	free := must(quota.ParsePlans([]byte("version: 1")))(t)[0].Limits
	prices := want[0].Prices
	if prices.VCPUSecond.Decimal() != "0.000014" || prices.MemoryGiBSecond.Decimal() != "0.0000045" {
		t.Errorf("the default prices are %+v", prices)
	}
	prices.VCPUSecond = 35_000
	want[0].Limits = quota.Limits{quota.Sandboxes: 3}
	for _, limit := range quota.AllLimits()[1:] {
		want[0].Limits[limit] = free.Of(limit)
	}
	want = append(want, quota.Plan{
		Name: "team", Title: "Team", SelfServe: true, MonthlyFee: 1999 * quota.Cent, CPU: quota.CPUUsed, Prices: prices,
		Limits: quota.Limits{quota.Sandboxes: 25, quota.VCPUs: quota.Unlimited},
	})
	for _, text := range []string{samplePlans, "\ufeff" + strings.ReplaceAll(samplePlans, "\n", "\r\n"), "---\n" + strings.Replace(samplePlans, "true", "True", 1)} {
		if diff := cmp.Diff(want, must(quota.ParsePlans([]byte(text)))(t)); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
	if quota.DefaultPlans()[0].Limits.Of(quota.Sandboxes) == 3 {
		t.Error("the file changed the defaults")
	}
}

func TestAMistakeInAFileIsNamedWithItsLine(t *testing.T) {
	for _, c := range []struct{ from, to, says string }{
		{samplePlans, "", "the file is empty"},
		{"version: 1\n", "", "must have version: 1"},
		{"version: 1", "version: 2", "line 1: this release reads only version 1"},
		{"sandboxes: 3", "sandbox: 3", `line 5: "sandbox" is not a limit; the limits are sandboxes, `},
		{"sandboxes: 3", "sandboxes: -3", "line 5: sandboxes must be unlimited, or a whole number"},
		{"sandboxes: 3", "sandboxes: 1,000", "line 5: sandboxes must be"},
		{"sandboxes: 3", "sandboxes:", "line 5: expected a single value"},
		{"sandboxes: 3", "lifetime_seconds: 0", "line 5: lifetime_seconds must be"},
		{"team:", "free:", `line 6: "free" is given twice`},
		{"team:", "Team A:", `line 6: "Team A" cannot name a plan`},
		{"title:", "titel:", `line 7: "titel" is not a field here`},
		{"true", "yes", "line 8: self_serve must be true or false"},
		{"19.99", "19.999", "line 9: $19.999 is not a multiple of $0.01"},
		{"19.99", "19,99", `line 9: "19,99" is not dollars`},
		{"used", "burst", "line 10: cpu must be reserved or used"},
		{"0.000035", "0.0000000001", "line 12: "},
		{"vcpus: unlimited\n", "vcpus: unlimited\n---\nversion: 1\n", "one document"},
	} {
		_, err := quota.ParsePlans([]byte(strings.Replace(samplePlans, c.from, c.to, 1)))
		wantError(t, err, c.says)
	}
}

func FuzzParsePlans(f *testing.F) {
	f.Add([]byte(samplePlans))
	f.Add([]byte("version: 1\nplans: &a {x: *a, y: {limits: &b {builds: 1}}, z: {limits: *b}}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		plans, err := quota.ParsePlans(data)
		if err != nil {
			return
		}
		for _, plan := range plans {
			if again, err := quota.ParseMoney(plan.Prices.VCPUSecond.Decimal()); err != nil || again != plan.Prices.VCPUSecond {
				t.Errorf("the price %d reads back as %d, %v", plan.Prices.VCPUSecond, again, err)
			}
			for limit, value := range plan.Limits {
				if again, err := quota.ParseLimit(limit, plan.Limits.Text(limit)); err != nil || again != value {
					t.Errorf("%s %d reads back as %d, %v", limit, value, again, err)
				}
			}
		}
	})
}
