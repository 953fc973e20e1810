package bench

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"paddock/infra/bench/report"
)

func TestInterleave(t *testing.T) {
	turn := 0.0
	next := func() (float64, error) {
		turn++
		return turn, nil
	}
	got, err := interleave(t.Context(), plan{rounds: 3, warmUp: true}, next, next, next)
	// Turns 1 to 3 are the warm-up.
	if diff := cmp.Diff([]report.Samples{{4, 9, 10}, {5, 8, 11}, {6, 7, 12}}, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestInterleaveKeepsNothingAfterAFailure(t *testing.T) {
	broken, calls := errors.New("broken"), 0
	got, err := interleave(t.Context(), plan{rounds: 5}, func() (float64, error) {
		if calls++; calls == 3 {
			return 0, broken
		}
		return 1, nil
	})
	if got != nil || !errors.Is(err, broken) || calls != 3 {
		t.Errorf("got %v and %v after %d calls", got, err, calls)
	}
}

func TestCheck(t *testing.T) {
	for want, o := range map[string]Options{
		"from 1 to":          {},
		"to 1000":            {Samples: MaxSamples + 1},
		`no measure "quick"`: {Samples: 1, Only: []string{"exec", "quick"}},
	} {
		if err := o.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", o, err, want)
		}
	}
}

func TestTakeCleansUpAndKeepsWhatWasMeasured(t *testing.T) {
	broken, cleaned := errors.New("broken"), false
	one := report.Series{Samples: report.Samples{1}}
	results, err := new(lab).take(t.Context(), measure{take: func(_ context.Context, l *lab) ([]report.Comparison, error) {
		l.after.Add(func() error {
			cleaned = true
			return nil
		})
		return []report.Comparison{{Name: "whole", Measured: one, Baseline: one}, {Name: "empty"}}, broken
	}})
	if len(results) != 1 || results[0].Name != "whole" || !errors.Is(err, broken) || !cleaned {
		t.Errorf("got %+v and %v, cleaned %t", results, err, cleaned)
	}
}

func TestRulesAreDecidedAsTheMeasureAssumes(t *testing.T) {
	results, err := (&lab{options: Options{Samples: 1}}).take(t.Context(), measure{take: egressRules})
	if err != nil || len(results) != 2 {
		t.Errorf("got %d results and %v", len(results), err)
	}
}
