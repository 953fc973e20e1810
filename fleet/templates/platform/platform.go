// Package platform defines the templates that come with Paddock besides base.
// Their disks are made on the host; only the start command runs in a VM.
package platform

import (
	"embed"
	"io/fs"
	"strconv"

	"paddock/vm"
	"paddock/vm/guestpb"
	"paddock/vm/image"
)

// The templates' names, and the ports on which they serve.
const (
	Interpreter     = "code-interpreter-v1"
	InterpreterPort = 49999
	Browser         = "browser"
	BrowserPort     = 9222
)

// A Template says how to make one. Disk.Name is its name.
type Template struct {
	Disk image.Disk
	Size vm.Size
	// Start runs as User once the guest trusts the gateway, and never ends.
	// The snapshot is taken when Ready, which is tried again and again, succeeds.
	User, Start, Ready string
	// Env is set for Start, Ready and the commands of every sandbox.
	Env map[string]string
}

// Names lists the templates.
func Names() []string { return []string{Browser, Interpreter} }

// Find returns the template with this name.
func Find(name string) (Template, bool) {
	switch name {
	case Interpreter:
		return interpreter(), true
	case Browser:
		return browser(), true
	}
	return Template{}, false
}

//go:embed interpreter browser
var files embed.FS

func folder(name string) fs.FS {
	sub, _ := fs.Sub(files, name) // fails only on a malformed name
	return sub
}

// answers is a check that waits by itself. Under emulation, a new curl for each try would take half of the guest's CPU.
func answers(port, path string) string {
	return "curl -fsS -o /dev/null --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:" + port + path
}

func interpreter() Template {
	port := strconv.Itoa(InterpreterPort)
	return Template{
		Disk: image.Disk{
			Name: Interpreter, MiB: 2048, Files: folder("interpreter"), Setup: ". " + image.FilesDir + "/setup.sh",
			Packages: []string{
				"python3-ipykernel", "python3-jupyter-client", "python3-tornado", "python3-numpy", "python3-pandas", "python3-matplotlib",
				"python3-matplotlib-inline", "python3-pil", "python3-jinja2", "fontconfig", "fonts-dejavu-core", "node-acorn", "node-typescript",
			},
		},
		Size:  vm.Size{VCPUs: 1, MemoryMiB: 1024, DiskMiB: 4096},
		User:  guestpb.DefaultUser,
		Start: "exec sh " + image.FilesDir + "/start.sh " + port,
		Ready: answers(port, "/health"),
	}
}

func browser() Template {
	port := strconv.Itoa(BrowserPort)
	return Template{
		Disk: image.Disk{
			Name: Browser, MiB: 2048, Files: folder("browser"), Setup: ". " + image.FilesDir + "/setup.sh",
			Packages: []string{"chromium-headless-shell", "libnss3-tools", "fontconfig", "fonts-liberation", "fonts-noto-color-emoji"},
		},
		Size:  vm.Size{VCPUs: 2, MemoryMiB: 2048, DiskMiB: 4096},
		User:  guestpb.DefaultUser,
		Start: "exec sh " + image.FilesDir + "/start.sh " + port,
		Ready: answers(port, "/json/version"),
	}
}
