package kvmlab

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// suites gives the package of each suite, below the module's root.
var suites = map[string]string{
	"driver": "vm/firecracker",
	"e2e":    "e2e",
}

// defaultPattern matches the tests of a suite's package that need Firecracker.
const defaultPattern = "^TestFirecracker"

// SuiteNames lists the suites, in the order in which they run.
func SuiteNames() []string { return slices.Sorted(maps.Keys(suites)) }

// A plan is what one run tests.
type plan struct {
	Suites  []string `json:"suites"`
	Pattern string   `json:"pattern"`
}

func newPlan(names []string, pattern string) (plan, error) {
	for _, name := range names {
		if suites[name] == "" {
			return plan{}, fmt.Errorf("there is no suite %q: pick from %s", name, strings.Join(SuiteNames(), ", "))
		}
	}
	if _, err := regexp.Compile(pattern); err != nil {
		return plan{}, fmt.Errorf("the pattern of tests to run: %w", err)
	}
	if len(names) == 0 {
		names = SuiteNames()
	}
	return plan{Suites: names, Pattern: cmp.Or(pattern, defaultPattern)}, nil
}
