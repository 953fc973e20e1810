package image

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
)

const (
	suite = "trixie"
	// suiteKey is in the names of the keys that sign suite.
	suiteKey = "(13/trixie)"
	// bridgeSuite is signed by older keys too, and its keyring holds suite's.
	bridgeSuite = "bookworm"

	keyringPath = "/usr/share/keyrings/debian-archive-keyring.gpg"

	// quoteBytes is how much of a failed tool's output an error quotes.
	quoteBytes = 3000
)

// bootstrap has mmdebstrap make a Debian root in scratch, and returns its path.
func (c Cache) bootstrap(ctx context.Context, scratch string, options []string) (string, error) {
	if os.Geteuid() != 0 {
		return "", errors.New("building an image needs root")
	}
	keys, err := c.keyrings(ctx, scratch)
	if err != nil {
		return "", err
	}
	root := filepath.Join(scratch, "root")
	return root, mmdebstrap(ctx, keys, options, suite, root)
}

// keyrings returns a folder of keyrings that can verify suite. On a host whose
// keyring is older than suite, it adds a newer one from a release that the
// host's keys do verify.
func (c Cache) keyrings(ctx context.Context, scratch string) (string, error) {
	host, err := os.ReadFile(keyringPath)
	if err != nil {
		return "", fmt.Errorf("%w: install debian-archive-keyring", err)
	}
	keys := filepath.Join(scratch, "keys")
	if err := os.Mkdir(keys, 0o755); err != nil {
		return "", err
	}
	err = os.WriteFile(filepath.Join(keys, "host.gpg"), host, 0o644)
	if err != nil || bytes.Contains(host, []byte(suiteKey)) {
		return keys, err
	}
	c.progress("fetching Debian 13's signing keys")
	root := filepath.Join(scratch, "bridge")
	if err := mmdebstrap(ctx, keys, []string{"--variant=extract", "--include=debian-archive-keyring"}, bridgeSuite, root); err != nil {
		return "", fmt.Errorf("this host's keyring lacks Debian 13's keys, and they could not be fetched; install debian-archive-keyring 2023.3+deb12u2 or later from Debian: %w", err)
	}
	return keys, os.Rename(filepath.Join(root, keyringPath), filepath.Join(keys, "fetched.gpg"))
}

func mmdebstrap(ctx context.Context, keys string, options []string, suite, root string) error {
	common := []string{"--mode=root", "--format=directory", "--architectures=amd64", "--keyring=" + keys}
	return run(ctx, "mmdebstrap", "mmdebstrap", slices.Concat(common, options, []string{suite, root})...)
}

// run runs a tool from the package pkg as the first process of new PID and mount
// namespaces. However it ends, or we do, its processes and mounts end with it.
func run(ctx context.Context, pkg, tool string, args ...string) error {
	if _, err := exec.LookPath(tool); err != nil {
		return fmt.Errorf("%w: install %s", err, pkg)
	}
	cmd := exec.CommandContext(ctx, "unshare", slices.Concat([]string{"--mount-proc", "--", tool}, args)...)
	// Maintainer scripts would look for the caller's TMPDIR inside the new root.
	cmd.Env = append(os.Environ(), "TMPDIR=/tmp", "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL, Setsid: true}
	// The death signal is tied to the thread that starts the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w: %s", tool, cmp.Or(ctx.Err(), err), bytes.TrimSpace(output[max(0, len(output)-quoteBytes):]))
	}
	return nil
}
