package image

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

type module struct {
	name string
	path string // in the tree, compressed
	code []byte
}

// dependsField is the entry of a module's .modinfo that lists what it needs.
var dependsField = regexp.MustCompile(`\x00depends=([\w,-]*)\x00`)

// loadModules returns the named modules, each after those that it depends on.
// Modules that are built into the kernel are left out.
func loadModules(ctx context.Context, tree string, names []string) ([]module, error) {
	paths, err := readModuleList(filepath.Join(tree, "modules.order"))
	if err != nil {
		return nil, err
	}
	have, err := readModuleList(filepath.Join(tree, "modules.builtin"))
	if err != nil {
		return nil, err
	}
	var modules []module
	var load func(names []string) error
	load = func(names []string) error {
		for _, name := range names {
			name = moduleName(name)
			if name == "" || have[name] != "" {
				continue
			}
			if have[name] = paths[name]; have[name] == "" {
				return fmt.Errorf("the kernel has no module %s in %s", name, tree)
			}
			code, err := exec.CommandContext(ctx, "xz", "--decompress", "--stdout", filepath.Join(tree, paths[name]+".xz")).Output()
			if err != nil {
				return fmt.Errorf("unpack the module %s with xz, from xz-utils: %w", name, err)
			}
			if depends := dependsField.FindSubmatch(code); depends != nil {
				if err := load(strings.Split(string(depends[1]), ",")); err != nil {
					return err
				}
			}
			modules = append(modules, module{name, paths[name] + ".xz", code})
		}
		return nil
	}
	err = load(names)
	return modules, err
}

// readModuleList maps modules' names to their paths, which end in ".ko".
func readModuleList(file string) (map[string]string, error) {
	text, err := os.ReadFile(file)
	paths := map[string]string{}
	for path := range strings.FieldsSeq(string(text)) {
		paths[moduleName(strings.TrimSuffix(filepath.Base(path), ".ko"))] = path
	}
	return paths, err
}

// moduleName gives a name one spelling, as the kernel does.
func moduleName(name string) string { return strings.ReplaceAll(name, "-", "_") }
