package quota

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Limit names one thing that a plan bounds.
type Limit string

// The limits. They are stored, so a value never changes.
const (
	Sandboxes         Limit = "sandboxes" // running or paused at once, like the next two
	VCPUs             Limit = "vcpus"
	MemoryMiB         Limit = "memory_mib"
	SandboxVCPUs      Limit = "sandbox_vcpus" // of one sandbox, like the next two
	SandboxMemoryMiB  Limit = "sandbox_memory_mib"
	SandboxDiskMiB    Limit = "sandbox_disk_mib"
	LifetimeSeconds   Limit = "lifetime_seconds" // from a create or a wake to the latest deadline
	StoredBytes       Limit = "stored_bytes"
	Builds            Limit = "builds" // at once
	CreatesPerMinute  Limit = "creates_per_minute"
	RequestsPerMinute Limit = "requests_per_minute"
)

// AllLimits returns every limit, in the order in which they are shown.
func AllLimits() []Limit {
	return []Limit{
		Sandboxes, VCPUs, MemoryMiB, SandboxVCPUs, SandboxMemoryMiB, SandboxDiskMiB,
		LifetimeSeconds, StoredBytes, Builds, CreatesPerMinute, RequestsPerMinute,
	}
}

// Unlimited is the value of a limit that nothing reaches.
const Unlimited int64 = math.MaxInt64

const (
	maxLimit    = 1 << 53 // so that JSON carries it exactly
	maxLifetime = 10 * 365 * 24 * 3600
)

// Limits gives limits their values.
type Limits map[Limit]int64

// Of returns a limit's value. One that is absent is Unlimited.
func (l Limits) Of(limit Limit) int64 {
	if value, ok := l[limit]; ok {
		return value
	}
	return Unlimited
}

// Text writes a limit's value as ParseLimit reads it.
func (l Limits) Text(limit Limit) string {
	if l.Of(limit) == Unlimited {
		return "unlimited"
	}
	return strconv.FormatInt(l[limit], 10)
}

// Lifetime returns LifetimeSeconds, or zero if there is no such limit.
func (l Limits) Lifetime() time.Duration {
	if l.Of(LifetimeSeconds) == Unlimited {
		return 0
	}
	return time.Duration(l[LifetimeSeconds]) * time.Second
}

// ParseLimit reads a limit's value: a whole number, or "unlimited".
func ParseLimit(limit Limit, text string) (int64, error) {
	value, err := strconv.ParseInt(text, 10, 64)
	switch {
	case text == "unlimited":
		value = Unlimited
	case err != nil:
		value = -1
	}
	return value, limit.check(value)
}

func (l Limit) check(value int64) error {
	low, high := int64(0), int64(maxLimit)
	if l == LifetimeSeconds {
		low, high = 1, maxLifetime
	}
	switch {
	case !slices.Contains(AllLimits(), l):
		return fmt.Errorf("%.64q is not a limit; the limits are %s", l, join(AllLimits()))
	case value != Unlimited && (value < low || value > high):
		return fmt.Errorf("%s must be unlimited, or a whole number from %d to %d", l, low, high)
	}
	return nil
}

func join[Name ~string](names []Name) string {
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = string(name)
	}
	return strings.Join(texts, ", ")
}
