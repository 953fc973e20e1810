package bench_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"paddock/infra/bench/report"
	"paddock/vm/vmtest"
)

// These measures between them use all that the rigs know of the worker's and the gateway's insides.
func TestCommandMeasuresAndLeavesNothing(t *testing.T) {
	vmtest.OnlyLong(t)
	vmtest.Need(t, "runc", "busybox", "nginx")
	data := t.TempDir()
	var progress strings.Builder
	cmd := exec.Command(filepath.Join(vmtest.Bin(t), "paddock"), "bench", "--json", "--samples=1",
		"--only=create-cold,exec,egress", "--data", data, "--image-cache", vmtest.Cache(t).Dir)
	cmd.Stderr = &progress
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s%s", err, &progress, output)
	}
	var got report.Report
	if err := json.Unmarshal(output, &got); err != nil {
		t.Fatal(err)
	}
	samples := map[string]int{}
	for _, result := range got.Results {
		samples[result.Name] = len(result.Measured.Samples)
	}
	if diff := cmp.Diff(map[string]int{"create-cold": 1, "exec": 10, "egress-bulk": 1, "egress-requests": 1}, samples); diff != "" {
		t.Error(diff)
	}
	if left, err := os.ReadDir(data); len(left) > 0 || err != nil {
		t.Errorf("%v is left: %v", left, err)
	}
	if mounts, err := os.ReadFile("/proc/mounts"); err != nil || strings.Contains(string(mounts), data) {
		t.Errorf("something is still mounted in %s: %v", data, err)
	}
}
