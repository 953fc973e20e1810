package e2b

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"paddock/api/wire"
	"paddock/e2e/origins"
	"paddock/e2e/stack"
	"paddock/fleet/templates/platform"
	"paddock/infra/roles"
	"paddock/vm/vmtest"
)

// The folders of the clients, within .tools/e2b.
const (
	oldPython = "python-old"
	newPython = "python-new"
	node      = "node"
)

// world is one dev, whose sandboxes' only internet is origins.
type world struct {
	*stack.Dev
	origins *origins.Origins
	clients string
}

func TestE2B(t *testing.T) {
	w := &world{clients: stack.Must(filepath.Abs("../../.tools/e2b"))(t)}
	if _, err := os.Stat(filepath.Join(w.clients, node, "pin")); err != nil {
		vmtest.Missing(t, "E2B's clients are not installed: run infra/scripts/e2b-clients.sh")
	}
	vmtest.Need(t)
	w.origins = origins.Start(t)
	w.Dev = stack.NewDev(t, "", append(w.origins.Flags(), "--pool", "0")...)
	interpreter, _ := platform.Find(platform.Interpreter)
	stack.Must(vmtest.Cache(t).Disk(t.Context(), interpreter.Disk))(t) // with no limit of time
	w.Start(t)

	python := func(folder string, args ...string) func(*testing.T) {
		return func(t *testing.T) { w.python(t, folder, nil, args...) }
	}
	for _, scenario := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"interpreter", w.testInterpreter},
		{"templates and routes", w.testTemplatesAndRoutes},
		{"new Python", python(newPython, "sandbox.py")},
		{"old Python", python(oldPython, "sandbox.py")},
		{"lifecycle", python(newPython, "lifecycle.py")},
		{"network", w.testNetwork},
		{"JS", func(t *testing.T) { w.node(t, "sandbox.mjs") }},
		{"CLI", w.testCLI},
		{"refusals", w.testRefusals},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			t.Parallel()
			scenario.run(t)
		})
	}
}

// run starts a program from a shell that has read dev's env file and nothing else, and returns its output.
// settings, as NAME=value, go over that file's.
func (w *world) run(t *testing.T, settings []string, argv ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*stack.Patience)
	defer cancel()
	testdata := stack.Must(filepath.Abs("testdata"))(t)
	cmd := exec.CommandContext(ctx, "sh", slices.Concat([]string{"-c", `. "$0" && exec env "$@"`, filepath.Join(w.Data, roles.EnvFile)}, settings, argv)...)
	root := filepath.Join(w.Data, roles.PreviewCAFile)
	cmd.Dir, cmd.Env = t.TempDir(), []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "SSL_CERT_FILE=" + root, "NODE_EXTRA_CA_CERTS=" + root, "NO_COLOR=1",
		"PYTHONPATH=" + testdata, "PYTHONDONTWRITEBYTECODE=1", "NODE_PATH=" + filepath.Join(w.clients, node, "node_modules"),
		"NO_UPDATE_NOTIFIER=1", // or the CLI asks npm for its latest version
	}
	output, err := cmd.Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		output = append(output, failure.Stderr...)
	}
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(argv, " "), err, output)
	}
	return strings.TrimSpace(string(output))
}

func (w *world) python(t *testing.T, folder string, settings []string, args ...string) {
	t.Helper()
	script := stack.Must(filepath.Abs(filepath.Join("testdata", args[0])))(t)
	w.run(t, settings, append([]string{filepath.Join(w.clients, folder, "bin", "python"), script}, args[1:]...)...)
}

func (w *world) node(t *testing.T, script string, args ...string) {
	t.Helper()
	w.run(t, nil, append([]string{"node", stack.Must(filepath.Abs(filepath.Join("testdata", script)))(t)}, args...)...)
}

func (w *world) testInterpreter(t *testing.T) {
	// The first create boots the template, which can take longer than the SDKs wait.
	owner := w.Tenant(t)
	stack.Must(owner.Delete(t.Context(), owner.NewSandbox(t, wire.CreateSandbox{Template: platform.Interpreter})))(t)
	w.python(t, newPython, nil, "interpreter.py")
	w.python(t, oldPython, nil, "interpreter.py")
	w.node(t, "interpreter.mjs")
}

func (w *world) testCLI(t *testing.T) {
	e2b := func(args ...string) string {
		t.Helper()
		return w.run(t, nil, append([]string{filepath.Join(w.clients, node, "node_modules", ".bin", "e2b")}, args...)...)
	}
	folder := t.TempDir()
	for name, text := range map[string]string{"Dockerfile": "FROM paddock/base\nCOPY greeting /opt/\n", "greeting": "from the template"} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	e2b("template", "create", "by-cli", "--path", folder)
	sandbox := e2b("sandbox", "create", "--detach", "by-cli")
	shows := map[string]string{
		"template list": "by-cli", "sandbox list": sandbox, "sandbox logs " + sandbox: "the sandbox is running",
		"sandbox exec " + sandbox + " cat /opt/greeting": "from the template",
	}
	for _, command := range slices.Sorted(maps.Keys(shows)) {
		if got := e2b(strings.Fields(command)...); !strings.Contains(got, shows[command]) {
			t.Errorf("e2b %s printed\n%s\nwithout %q", command, got, shows[command])
		}
	}
	e2b("sandbox", "kill", sandbox)
	if state := stack.Must(w.Tenant(t).Sandbox(t.Context(), sandbox))(t).State; state != wire.Deleted {
		t.Errorf("after a kill the sandbox is %s", state)
	}
}
