package e2e

import (
	"os/exec"
	"testing"

	"paddock/e2e/stack"
)

func TestExamplesInTheDocs(t *testing.T) {
	for interpreter, script := range map[string]string{"bash": "quickstart.sh", "python3": "quickstart.py"} {
		t.Run(script, func(t *testing.T) {
			tenant := stack.Shared(t).Tenant(t)
			cmd := exec.CommandContext(t.Context(), interpreter, "../docs/examples/"+script)
			cmd.Env = tenant.CLI(t).Env
			if output, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
		})
	}
}
