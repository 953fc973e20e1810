package main

import (
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func TestDurationForms(t *testing.T) {
	const refused = -1
	for text, want := range map[string]time.Duration{
		"0": 0, "90": 90 * time.Second, "90s": 90 * time.Second, "1h30m": 90 * time.Minute, "250ms": 250 * time.Millisecond, "7d": 168 * time.Hour,
		"": refused, "d": refused, "-1": refused, "-1s": refused, "1.5": refused, "9223372037": refused, "soon": refused,
	} {
		var got time.Duration
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.Var((*duration)(&got), "wait", "")
		if err := flags.Set("wait", text); (err != nil) != (want == refused) || err == nil && got != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}
