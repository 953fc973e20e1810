package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"paddock/api/wire"
	"paddock/e2e/stack"
)

// exposed holds the names of metrics, each with the names of its labels.
type exposed map[string][]string

var (
	sampleLine    = regexp.MustCompile(`(?m)^(\w+)(\{.*\})? `)
	labelMatcher  = regexp.MustCompile(`(\w+)(=|!=|=~|!~)"[^"]*"`)
	labelList     = regexp.MustCompile(`\b(?:by|on) \(([^)]*)\)`)
	notASelector  = regexp.MustCompile(`\[[^\]]*\]|\b(and|or|unless|bool|sum|min|max|avg)\s|\b\w+\(`)
	metricInQuery = regexp.MustCompile(`\b([a-z][\w:]*)(\{[^}]*\})?`)
)

func (e exposed) add(scrape []byte) {
	for _, sample := range sampleLine.FindAllStringSubmatch(string(scrape), -1) {
		e[sample[1]] = []string{"job", "instance"}
		for _, label := range labelMatcher.FindAllStringSubmatch(sample[2], -1) {
			e[sample[1]] = append(e[sample[1]], label[1])
		}
	}
}

// check fails on a metric or a label that a query names, and that is not exposed.
func (e exposed) check(query string) error {
	selectors := metricInQuery.FindAllStringSubmatch(notASelector.ReplaceAllString(labelList.ReplaceAllString(query, " "), " "), -1)
	if len(selectors) == 0 {
		return fmt.Errorf("%s names no metric", query)
	}
	for _, selector := range selectors {
		labels, exists := e[selector[1]]
		if !exists {
			return fmt.Errorf("there is no metric %s", selector[1])
		}
		var named []string
		for _, matcher := range labelMatcher.FindAllStringSubmatch(selector[2], -1) {
			named = append(named, matcher[1])
		}
		for _, list := range labelList.FindAllStringSubmatch(query, -1) {
			named = append(named, strings.Fields(strings.ReplaceAll(list[1], ",", " "))...)
		}
		for _, label := range named {
			if !slices.Contains(labels, label) {
				return fmt.Errorf("%s has no label %s", selector[1], label)
			}
		}
	}
	return nil
}

func TestAlertsAndDashboardUseRealMetrics(t *testing.T) {
	t.Parallel()
	cluster := stack.Shared(t)
	tenant := cluster.Tenant(t)
	get := func(url string) stack.Reply { return (&stack.Tenant{URL: url}).Do(t, http.MethodGet, "", "") }
	// A histogram shows once it has a sample.
	sandbox := tenant.NewSandbox(t, wire.CreateSandbox{})
	tenant.Do(t, http.MethodGet, "/sandboxes", "")
	tenant.Do(t, http.MethodGet, "/health", "", "E2b-Sandbox-Id", sandbox, "E2b-Sandbox-Port", "49983")

	for _, probe := range []string{"/healthz", "/readyz"} {
		if reply := get(cluster.WorkerStatusURL + probe); reply.Status != http.StatusOK {
			t.Errorf("the worker's %s gave %d %s", probe, reply.Status, reply.Body)
		}
	}
	scrape := slices.Concat(get(cluster.MetricsURL).Body, get(cluster.WorkerStatusURL+"/metrics").Body)
	for _, want := range []string{
		"worker_leased 1", "worker_sandboxes [1-9]", "worker_volume_free_bytes [1-9]",
		`dependency_up{dependency="database"} 1`, `dependency_up{dependency="bucket"} 1`, `dependency_up{dependency="secret_store"} 1`,
	} {
		if !regexp.MustCompile("\npaddock_" + want).Match(scrape) {
			t.Errorf("no sample is like paddock_%s", want)
		}
	}
	metrics := exposed{"up": {"job", "instance"}}
	metrics.add(scrape)

	type query struct{ Record, Expr string }
	var alerts struct{ Groups []struct{ Rules []query } }
	var dashboard struct{ Panels []struct{ Targets []query } }
	expectNoError(t, yaml.Unmarshal(stack.Must(os.ReadFile("../infra/monitoring/alerts.yaml"))(t), &alerts))
	expectNoError(t, json.Unmarshal(stack.Must(os.ReadFile("../infra/monitoring/dashboard.json"))(t), &dashboard))
	var queries []query
	for _, group := range alerts.Groups {
		queries = append(queries, group.Rules...)
	}
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets...)
	}
	for _, q := range queries {
		if err := metrics.check(q.Expr); err != nil {
			t.Errorf("%s: %v", q.Expr, err)
		}
		if q.Record != "" {
			metrics[q.Record] = []string{"node"}
		}
	}
	for _, wrong := range []string{"sum(rate(paddock_nothing[5m]))", `paddock_node_lost{host="a"}`, "max by (host) (paddock_node_lost)"} {
		if metrics.check(wrong) == nil {
			t.Errorf("%s passed, against %v", wrong, slices.Sorted(maps.Keys(metrics)))
		}
	}
}
