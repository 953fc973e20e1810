package platform

import (
	"os/exec"
	"regexp"
	"testing"

	"paddock/vm/vmtest"
)

// The tests in testdata run the real server and kernels from the template's disk. They need no VM.
func TestInterpreter(t *testing.T) {
	vmtest.Need(t, "unshare", "mmdebstrap")
	template := interpreter()
	disk, err := vmtest.Cache(t).Disk(t.Context(), template.Disk)
	if err != nil {
		t.Fatal(err)
	}
	output, err := exec.CommandContext(t.Context(), "unshare", "--pid", "--net", "--mount", "--kill-child",
		"sh", "testdata/confine.sh", disk.Path, t.TempDir(),
		"env", "START="+template.Start, "READY="+template.Ready, "python3", "-m", "unittest", "discover", "--start-directory", "/tests").CombinedOutput()
	summary := regexp.MustCompile(`Ran [1-9]\d* tests in .*`).Find(output)
	if err != nil || summary == nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Logf("%s", summary)
}
