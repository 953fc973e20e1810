package report

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestQuantile(t *testing.T) {
	for _, c := range []struct {
		samples Samples
		q, want float64
	}{
		{Samples{7}, 0.9, 7},
		{Samples{3, 1, 2}, 0.5, 2},
		{Samples{4, 1, 3, 2}, 0.5, 2.5},
		{Samples{10, 9, 8, 7, 6, 5, 4, 3, 2, 1}, 0.9, 9.1},
		{Samples{-5, 5, 1000}, 0, -5},
		{Samples{-5, 5, 1000}, 1, 1000},
	} {
		before := slices.Clone(c.samples)
		if got := c.samples.Quantile(c.q); math.Abs(got-c.want) > 1e-9 {
			t.Errorf("the quantile %g of %v is %g, want %g", c.q, c.samples, got, c.want)
		}
		if !slices.Equal(before, c.samples) {
			t.Errorf("%v was reordered, which would break its pairs", before)
		}
	}
}

func TestPairsCancelDrift(t *testing.T) {
	direct := Samples{50, 400, 80, 1000, 65}
	through := Samples{53, 403, 83, 1003, 500}
	if got := through.Minus(direct).Median(); got != 3 {
		t.Errorf("the median difference is %g, want 3", got)
	}
}

// The ranks follow from the binomial distribution with p = 0.5.
func TestMedianInterval(t *testing.T) {
	for n, lowRank := range map[int]float64{0: 0, 5: 0, 6: 1, 9: 2, 10: 2, 30: 10, 100: 40, 10000: 4902} {
		ranks := make(Samples, n)
		for i := range ranks {
			ranks[i] = float64(n - i)
		}
		low, high, ok := ranks.MedianInterval()
		if ok != (lowRank > 0) || ok && (low != lowRank || high != float64(n)+1-lowRank) {
			t.Errorf("%d samples give the ranks %g to %g (%t), want them from %g", n, low, high, ok, lowRank)
		}
	}
}

func TestQuantilesAreOrdered(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var samples Samples
		for _, whole := range rapid.SliceOfN(rapid.IntRange(-1000, 1000), 6, 200).Draw(t, "samples") {
			samples = append(samples, float64(whole))
		}
		low, high, _ := samples.MedianInterval()
		for _, order := range [][]float64{
			{slices.Min(samples), samples.Median(), samples.Quantile(0.9), slices.Max(samples)},
			{low, samples.Median(), high},
		} {
			if !slices.IsSorted(order) {
				t.Fatalf("%v is out of order", order)
			}
		}
	})
}
