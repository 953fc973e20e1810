package bench

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"paddock/egress/policy"
	"paddock/infra/bench/report"
)

const (
	manyRules, fewRules = 1000, 10
	decisionsPerSample  = 30000
)

// A ruleShape gives the rule of a number, and a host and path that only it allows.
type ruleShape func(n int) (rule policy.Rule, host, path string)

// variedHosts takes turns at a name, a wildcard, and a name with a method and a path.
func variedHosts(n int) (policy.Rule, string, string) {
	domain := fmt.Sprintf("site%04d.example.com", n)
	rules := []policy.Rule{{Host: "api." + domain}, {Host: "*." + domain}, {Host: "api." + domain, Methods: []string{http.MethodGet}, Paths: []string{"/v1/"}}}
	return rules[n%len(rules)], "api." + domain, "/v1/items"
}

func oneHost(n int) (policy.Rule, string, string) {
	const host = "api.example.com"
	folder := fmt.Sprintf("/repos/team%04d/", n)
	return policy.Rule{Host: host, Paths: []string{folder}}, host, folder + "items"
}

func egressRules(ctx context.Context, l *lab) ([]report.Comparison, error) {
	var arms []arm
	for _, shape := range []ruleShape{variedHosts, oneHost} {
		for _, count := range []int{manyRules, fewRules} {
			decide, err := decider(shape, count)
			if err != nil {
				return nil, err
			}
			arms = append(arms, decide)
		}
	}
	series, err := interleave(ctx, plan{rounds: l.options.Samples, warmUp: true}, arms...)
	if err != nil {
		return nil, err
	}
	return []report.Comparison{{
		Name: "egress-rules", Unit: report.Nanoseconds, Target: report.AtMost(2),
		Measured: report.Series{What: fmt.Sprintf("a decision with %d rules, each for another host", manyRules), Samples: series[0]},
		Baseline: report.Series{What: fmt.Sprintf("with %d", fewRules), Samples: series[1]},
	}, {
		Name: "egress-rules-paths", Unit: report.Nanoseconds, Target: report.AtMost(2),
		Measured: report.Series{What: fmt.Sprintf("a decision with %d rules, each for a path of one host", manyRules), Samples: series[2]},
		Baseline: report.Series{What: fmt.Sprintf("with %d", fewRules), Samples: series[3]},
	}}, nil
}

// decider returns the arm that times decisions: on requests that the last three
// rules allow, and on as many that none does.
func decider(shape ruleShape, count int) (arm, error) {
	const edge = 3
	var profile policy.Profile
	var requests []policy.Request
	for n := range count + edge {
		rule, host, path := shape(n)
		if n < count {
			profile.Allow = append(profile.Allow, rule)
		}
		if n >= count-edge {
			requests = append(requests, policy.Request{Target: policy.Target{Name: host, Port: 443}, TLS: true, Method: http.MethodGet, Path: path})
		}
	}
	compiled, err := policy.Compile("bench", profile, nil)
	return func() (float64, error) {
		start := time.Now()
		for i := range decisionsPerSample {
			i %= len(requests)
			if decision := compiled.Request(requests[i]); decision.Allow != (i < edge) {
				return 0, fmt.Errorf("the decision on %s%s is wrong: %s", requests[i].Name, requests[i].Path, decision.Reason)
			}
		}
		return float64(time.Since(start).Nanoseconds()) / decisionsPerSample, nil
	}, err
}
