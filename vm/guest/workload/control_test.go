package workload

import (
	"fmt"
	"testing"
)

func FuzzField(f *testing.F) {
	f.Add(uint64(3), "oom_group_kill 9\n")
	f.Fuzz(func(t *testing.T, value uint64, rest string) {
		for key, text := range map[string]string{
			"":          "%d\n%s",
			"oom_kill":  "oom 1\noom_kills 2\noom_kill %d\n%s",
			"MemTotal:": "MemTotal:     %d kB\n%s",
		} {
			if got := field(fmt.Appendf(nil, text, value, rest), key); got != value {
				t.Errorf("%q: got %d, want %d", key, got, value)
			}
		}
		if got := field([]byte("max\n"+rest), ""); got != 0 {
			t.Errorf("no limit reads as %d", got)
		}
	})
}
