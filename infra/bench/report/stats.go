package report

import (
	"math"
	"slices"
)

// Samples are the observations of one quantity, in the order taken.
type Samples []float64

// Quantile returns the value that the fraction q of the samples lie under,
// interpolating between the two nearest. It needs one sample or more.
func (s Samples) Quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	whole, fraction := math.Modf(q * float64(len(sorted)-1))
	below := int(whole)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + fraction*(sorted[above]-sorted[below])
}

// Median is the quantile 0.5.
func (s Samples) Median() float64 { return s.Quantile(0.5) }

// Minus returns the difference within each pair of two series of one length.
func (s Samples) Minus(other Samples) Samples {
	differences := make(Samples, len(s))
	for i := range s {
		differences[i] = s[i] - other[i]
	}
	return differences
}

// MedianInterval returns the two samples that enclose the true median with 95%
// confidence, whatever the distribution. Under six samples, no two do.
func (s Samples) MedianInterval() (low, high float64, ok bool) {
	// The count of samples under the median is binomial. Drop as many from each
	// end as keeps the chance of a miss on that side within 2.5%.
	n := float64(len(s))
	drop, logChance, miss := -1, -n*math.Ln2, 0.0
	for k := 0.0; ; k++ {
		if miss += math.Exp(logChance); miss > 0.025 {
			break
		}
		drop++
		logChance += math.Log((n - k) / (k + 1))
	}
	if drop < 0 {
		return 0, 0, false
	}
	sorted := slices.Sorted(slices.Values(s))
	return sorted[drop], sorted[len(sorted)-1-drop], true
}
