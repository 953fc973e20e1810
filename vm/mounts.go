package vm

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"time"
)

const (
	// vmmPath is where a VMM's helpers are looked for.
	vmmPath = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"

	mountCheckTimeout = 10 * time.Second
)

// inMountNamespace returns argv as run in the mount namespace at path, or in our own if that is empty.
func inMountNamespace(path string, argv ...string) []string {
	if path == "" {
		return argv
	}
	return append([]string{"nsenter", "--mount=" + path, "--"}, argv...)
}

// checkMountNamespace makes sure that VMMs can start in a namespace, and that each of dirs is the same folder there.
func checkMountNamespace(path string, dirs ...string) error {
	if path == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), mountCheckTimeout)
	defer cancel()
	identify := func(namespace, dir string) ([]byte, error) {
		argv := inMountNamespace(namespace, "setpriv", "--", "stat", "--format=%d:%i", dir)
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Env = []string{vmmPath}
		output, err := cmd.CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
		}
		return output, nil
	}
	for _, dir := range dirs {
		here, err := identify("", dir)
		if err != nil {
			return err
		}
		there, err := identify(path, dir)
		if err != nil {
			return fmt.Errorf("the mount namespace %s needs util-linux, coreutils and %s: %w", path, dir, err)
		}
		if !bytes.Equal(here, there) {
			return fmt.Errorf("%s is another folder in the mount namespace %s: mount it at the same path in both, with shared propagation", dir, path)
		}
	}
	return nil
}
