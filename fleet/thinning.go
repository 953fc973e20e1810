package fleet

import "time"

// keptRolling says which rolling checkpoints stay: the newest in each of the
// last count periods that have one. So a sandbox has at most 42.
var keptRolling = []struct {
	period time.Duration
	count  int
}{
	{time.Nanosecond, 5},
	{10 * time.Minute, 6},
	{time.Hour, 24},
	{24 * time.Hour, 7},
}

// thinOut returns the indexes of the checkpoints to delete, given their times,
// newest first. Periods are aligned to the clock, so one that is kept for a past
// period stays the one kept for it.
func thinOut(times []time.Time) []int {
	keep := make([]bool, len(times))
	for _, tier := range keptRolling {
		var last time.Time
		left := tier.count
		for i, t := range times {
			if period := t.Truncate(tier.period); left > 0 && !period.Equal(last) {
				keep[i], last = true, period
				left--
			}
		}
	}
	var drop []int
	for i := range times {
		if !keep[i] {
			drop = append(drop, i)
		}
	}
	return drop
}
