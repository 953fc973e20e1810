package fleet

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// rollOn adds a checkpoint to those kept, newest first, and thins them out.
func rollOn(kept []time.Time, now time.Time) []time.Time {
	kept = slices.Insert(kept, 0, now)
	for _, i := range slices.Backward(thinOut(kept)) {
		kept = slices.Delete(kept, i, i+1)
	}
	return kept
}

func TestThinningKeepsEachTier(t *testing.T) {
	var kept []time.Time
	end := time.Date(2030, 1, 20, 12, 59, 0, 0, time.UTC)
	for now := end.AddDate(0, 0, -10); !now.After(end); now = now.Add(time.Minute) {
		kept = rollOn(kept, now)
	}
	var want []time.Time
	for i := range 5 {
		want = append(want, end.Add(-time.Duration(i)*time.Minute))
	}
	for i := 1; i < 6; i++ {
		want = append(want, end.Add(-time.Duration(i)*10*time.Minute))
	}
	for i := 1; i < 24; i++ {
		want = append(want, end.Add(-time.Duration(i)*time.Hour))
	}
	for day := 18; day > 13; day-- { // the last of the 19th is among the hours
		want = append(want, time.Date(2030, 1, day, 23, 59, 0, 0, time.UTC))
	}
	if !slices.Equal(kept, want) {
		t.Errorf("kept %v\nwant %v", kept, want)
	}
}

func TestThinningIsBoundedAndKeepsTheNewest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all, kept []time.Time
		now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
		for _, gap := range rapid.SliceOfN(rapid.Int64Range(5, 200_000), 1, 500).Draw(t, "gaps in seconds") {
			now = now.Add(time.Duration(gap) * time.Second)
			all, kept = slices.Insert(all, 0, now), rollOn(kept, now)
			if newest := min(5, len(all)); len(kept) > 42 || len(kept) < newest || !slices.Equal(kept[:newest], all[:newest]) {
				t.Fatalf("kept %v of %v", kept, all)
			}
		}
	})
}
