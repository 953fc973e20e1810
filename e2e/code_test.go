package e2e

import (
	"bytes"
	"context"
	"encoding/base64"
	"image/png"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/fleet/templates/platform"
	"paddock/tenants"
	"paddock/vm/vmtest"
)

func init() {
	const (
		code = " /v1/sandboxes/{interpreter}/code"
		one  = code + "/contexts/{context}"
		exec = tenants.SandboxesExec
	)
	routeSets = append(routeSets, routeSet{
		objects: func(t *testing.T, maker *stack.Tenant, ids, names map[string]string) {
			ids["interpreter"] = newPlatformSandbox(t, maker, wire.CreateSandbox{Template: platform.Interpreter, Subject: names["subject"]})
			ids["context"] = stack.Must(maker.CreateCodeContext(t.Context(), ids["interpreter"], wire.CreateCodeContext{Language: "bash"}))(t).ID
		},
		cases: []routeCase{
			{
				call: "POST" + code, body: `{"code":"echo ran $((++runs))","language":"bash"}`, otherBody: `{"code":""}`, scope: exec,
				shows: `ran 1\n`, action: "code.run", target: "{interpreter}",
			},
			{
				call: "POST" + code + "/contexts", body: `{"language":"bash"}`, otherBody: `{}`, scope: exec,
				shows: "/home/user", action: "code_context.create", target: "{interpreter}",
			},
			{call: "GET" + code + "/contexts", scope: exec, shows: "{context}"},
			{call: "POST" + one + "/interrupt", scope: exec, action: "code_context.interrupt", target: "{interpreter}"},
			{call: "POST" + one + "/restart", scope: exec, action: "code_context.restart", target: "{interpreter}"},
			{call: "DELETE" + one, scope: exec, action: "code_context.delete", target: "{interpreter}"},
		},
	})
}

// newPlatformSandbox makes the template's disk first, with no limit of time.
func newPlatformSandbox(t *testing.T, owner *stack.Tenant, spec wire.CreateSandbox) string {
	t.Helper()
	template, _ := platform.Find(spec.Template)
	stack.Must(vmtest.Cache(t).Disk(t.Context(), template.Disk))(t)
	return owner.NewSandbox(t, spec)
}

// notebook is a sandbox of the code interpreter's template.
type notebook struct {
	*stack.Tenant
	sandbox string
}

func (n notebook) run(t *testing.T, cell wire.RunCode) wire.CodeOutput {
	t.Helper()
	return stack.Must(n.RunCode(t.Context(), n.sandbox, cell))(t)
}

// printed runs a cell, which must succeed.
func (n notebook) printed(t *testing.T, language, code string) string {
	t.Helper()
	output := n.run(t, wire.RunCode{Language: language, Code: code})
	if output.Error != nil {
		t.Fatalf("%s\nfailed: %+v", code, output.Error)
	}
	return strings.TrimSpace(output.Stdout)
}

// The languages' own behaviour is tested in fleet/templates/platform, at the host's speed.
// The walk over the routes, and E2B's clients, also run cells in a VM.
func TestCodeInterpreter(t *testing.T) {
	vmtest.OnlyLong(t)
	t.Parallel()
	owner := stack.Shared(t).Tenant(t)
	spec := wire.CreateSandbox{Template: platform.Interpreter, Env: map[string]string{"GIVEN": "at create"}}
	n := notebook{owner, newPlatformSandbox(t, owner, spec)}

	const draw = "import random, numpy; print(random.random(), numpy.random.rand())"
	if got := n.printed(t, "", "import os, sys; kept = 42; print('matplotlib.pyplot' in sys.modules, os.environ['GIVEN'])"); got != "True at create" {
		t.Errorf("the first cell printed %q", got)
	}
	other := notebook{owner, owner.NewSandbox(t, spec)}
	if mine, theirs := strings.Fields(n.printed(t, "", draw)), strings.Fields(other.printed(t, "", draw)); mine[0] == theirs[0] || mine[1] == theirs[1] {
		t.Errorf("two sandboxes drew %s and %s", mine, theirs)
	}
	if got := n.printed(t, "javascript", "console.log(process.env.GIVEN)"); got != "at create" {
		t.Errorf("JavaScript printed %q", got)
	}
	t.Run("rich results", n.testResults)
	t.Run("stopping a cell", n.testStopping)
	t.Run("command line", n.testCommandLine)
	t.Run("state survives a suspend", func(t *testing.T) {
		cut := inBackground(func() error {
			_, err := n.RunCode(t.Context(), n.sandbox, wire.RunCode{Code: stuckCell("suspended")})
			return err
		})
		n.Sh(t, n.sandbox, awaitGuestFile("suspended"))
		stack.Must(owner.Suspend(t.Context(), n.sandbox))(t)
		if err := <-cut; err == nil {
			t.Error("a cell that a suspend cut off seemed to end")
		}
		stack.Must(owner.Wake(t.Context(), n.sandbox, wire.Wake{}))(t)
		if got := n.printed(t, "", "print(kept)"); got != "42" {
			t.Errorf("after a wake it printed %q", got)
		}
	})
	t.Run("refusals", func(t *testing.T) {
		path := "/v1/sandboxes/" + other.sandbox + "/code"
		wantProblemReply(t, "a language", owner.Do(t, http.MethodPost, path, `{"code":"1","language":"cobol"}`), http.StatusBadRequest, "javascript")
		wantProblemReply(t, "a context", owner.Do(t, http.MethodPost, path, `{"code":"1","context_id":"gone"}`), http.StatusNotFound, "context_not_found")
		if _, err := owner.RunCode(t.Context(), owner.NewSandbox(t, wire.CreateSandbox{}), wire.RunCode{Code: "1"}); !client.HasCode(err, "no_interpreter") {
			t.Errorf("a sandbox from base gave %v", err)
		}
	})
	t.Run("out of memory", func(t *testing.T) {
		if got := other.run(t, wire.RunCode{Code: "hog = b'a' * (2 << 30)"}).Error; got == nil || !strings.Contains(got.Value, "out of memory") {
			t.Errorf("the cell ended with %+v", got)
		}
		other.printed(t, "", "1")
	})
}

func (n notebook) testResults(t *testing.T) {
	output := n.run(t, wire.RunCode{Code: `import pandas, matplotlib.pyplot as plt
plt.figure(figsize=(2, 1)); plt.pie([1, 3]); plt.show()
pandas.DataFrame({"n": [kept]})`})
	if len(output.Results) != 2 {
		t.Fatalf("got %+v", output)
	}
	plot, table := output.Results[0], output.Results[1]
	if _, err := png.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(plot.PNG))); err != nil || !bytes.Contains(plot.Chart, []byte(`"angle":270`)) {
		t.Errorf("the plot has the chart %s (%v)", plot.Chart, err)
	}
	if !table.IsMain || string(table.Data) != `{"n":[42]}` || !strings.Contains(table.HTML, "<td>42</td>") {
		t.Errorf("the table is %+v", table)
	}
}

func (n notebook) testStopping(t *testing.T) {
	if got := n.run(t, wire.RunCode{Code: "while True: pass", TimeoutSeconds: new(int64(1))}).Error; got == nil || got.Name != "TimeoutError" {
		t.Errorf("a cell past its timeout ended with %+v", got)
	}
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	abandoned := inBackground(func() error {
		_, err := n.RunCode(ctx, n.sandbox, wire.RunCode{Code: stuckCell("abandoned")})
		return err
	})
	n.Sh(t, n.sandbox, awaitGuestFile("abandoned"))
	hangUp()
	<-abandoned

	cli := n.CLI(t, "code", "run", n.sandbox, stuckCell("signalled"))
	if err := cli.Start(); err != nil {
		t.Fatal(err)
	}
	n.Sh(t, n.sandbox, awaitGuestFile("signalled"))
	if err := cli.Process.Signal(os.Interrupt); err != nil || cli.Wait() == nil {
		t.Errorf("Ctrl-C gave %v, %v", err, cli.ProcessState)
	}
	if got := n.run(t, wire.RunCode{Code: "print(kept)", TimeoutSeconds: new(int64(stack.Patience.Seconds()))}); got.Stdout != "42\n" {
		t.Errorf("after three interrupts: %+v", got)
	}
}

func stuckCell(file string) string {
	return "import time; open('" + file + "', 'w').close(); time.sleep(3600)"
}

func (n notebook) testCommandLine(t *testing.T) {
	folder := t.TempDir()
	cli := n.CLI(t, "code", "run", n.sandbox, "--save-images", folder)
	cli.Stdin = strings.NewReader("\ufefffrom PIL import Image\r\nprint(kept)\r\ndisplay(Image.new('L', (3, 2)))\r\n1/0")
	output, _ := cli.CombinedOutput()
	if cli.ProcessState.ExitCode() != 1 || !bytes.HasPrefix(output, []byte("42\n")) || !bytes.Contains(output, []byte("ZeroDivisionError: division by zero")) {
		t.Errorf("%v: %s", cli.ProcessState, output)
	}
	saved := stack.Must(filepath.Glob(folder + "/*.png"))(t)
	if len(saved) != 1 || stack.Must(png.DecodeConfig(bytes.NewReader(stack.Must(os.ReadFile(saved[0]))(t))))(t).Width != 3 {
		t.Errorf("it saved %q", saved)
	}
}
