package meter_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"paddock/fleet/worker/meter"
	"paddock/fleet/workerpb"
)

// server keeps the latest reading of each run, as the ledger's watermarks do.
type server struct {
	mu     sync.Mutex
	down   bool
	calls  int
	period time.Duration
	latest map[string]*workerpb.UsageRun
}

func (s *server) ReportUsage(_ context.Context, request *workerpb.ReportUsageRequest) (*workerpb.ReportUsageResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls++; s.down {
		return nil, errors.New("down")
	}
	for _, run := range request.GetRuns() {
		s.latest[run.GetId()] = run
	}
	return &workerpb.ReportUsageResponse{PeriodMillis: s.period.Milliseconds()}, nil
}

// want takes "ELAPSED+AGE" for each run, in seconds.
func (s *server) want(t *testing.T, calls int, want ...string) {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	var got []string
	for _, run := range s.latest {
		got = append(got, fmt.Sprintf("%g+%g", float64(run.GetElapsedMillis())/1000, float64(run.GetAgeMillis())/1000))
	}
	if slices.Sort(got); !slices.Equal(got, want) || s.calls != calls {
		t.Errorf("after %d calls the server has %q; want %d and %q", s.calls, got, calls, want)
	}
}

func TestRunReportsInTimeAndKeepsWhatItCannot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{latest: map[string]*workerpb.UsageRun{}}
		config := meter.Config{File: filepath.Join(t.TempDir(), "usage.json"), Server: s, Now: time.Now, Log: slog.New(slog.DiscardHandler)}
		start := func() (*meter.Meter, func()) {
			m, err := meter.Open(config)
			if err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithCancel(t.Context())
			var running sync.WaitGroup
			running.Go(func() { m.Run(ctx) })
			return m, func() { cancel(); running.Wait() }
		}
		vm := meter.VM{ID: "vm", Seq: 1, Read: func() meter.Counters { return meter.Counters{} }}

		m, stop := start()
		m.Follow("a", vm)
		time.Sleep(meter.ReportPeriod + 500*time.Millisecond)
		s.want(t, 1, "10+0")
		vm.Paused = true
		m.Follow("a", vm)
		time.Sleep(time.Second)
		s.want(t, 2, "10.5+0.5")

		s.down = true
		time.Sleep(2 * meter.ReportPeriod)
		stop()
		s.want(t, 5, "10.5+0.5")
		s.down = false
		time.Sleep(time.Minute)
		_, stop = start()
		time.Sleep(meter.ReportPeriod + time.Second/2)
		stop()
		s.want(t, 6, "10.5+0.5", "21+61")
		if _, err := os.Stat(config.File); err == nil {
			t.Error("the file outlived what it kept")
		}
	})
}

func TestAServerMayLengthenThePeriodUpToAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{latest: map[string]*workerpb.UsageRun{}, period: time.Hour}
		m, err := meter.Open(meter.Config{File: filepath.Join(t.TempDir(), "usage.json"), Server: s, Now: time.Now})
		if err != nil {
			t.Fatal(err)
		}
		m.Follow("a", meter.VM{Read: func() meter.Counters { return meter.Counters{} }})
		go m.Run(t.Context())
		time.Sleep(79 * time.Second) // the second report was due before the first one's reply
		s.want(t, 2, "20+0")
		time.Sleep(2 * time.Second)
		s.want(t, 3, "80+0")
	})
}

func TestOnlyANewerFileStopsAWorker(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage.json")
	for text, refused := range map[string]bool{"": false, `{"version":1,"ru`: false, `{"version":2}`: true} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := meter.Open(meter.Config{File: path}); (err != nil) != refused || (refused && !strings.Contains(err.Error(), "newer release")) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
