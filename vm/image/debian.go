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

	keyringPath = "/usr/share/keyrings/debian-archive-keyring.gpg"

	// quoteBytes is how much of a failed tool's output an error quotes.
	quoteBytes = 3000
)

// bridges lead from an old keyring to suite's keys: each release is signed by its
// own keys, and its keyring holds those of the next, which have nextKey in their names.
var bridges = []struct{ release, nextKey string }{
	{"bullseye", "(12/bookworm)"},
	{"bookworm", "(13/trixie)"},
}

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
// keyring is older than suite, it adds newer ones, each verified by the last.
func (c Cache) keyrings(ctx context.Context, scratch string) (string, error) {
	keyring, err := os.ReadFile(keyringPath)
	if err != nil {
		return "", fmt.Errorf("%w: install debian-archive-keyring", err)
	}
	keys := filepath.Join(scratch, "keys")
	if err := errors.Join(os.Mkdir(keys, 0o755), os.WriteFile(filepath.Join(keys, "host.gpg"), keyring, 0o644)); err != nil {
		return "", err
	}
	first := len(bridges)
	for first > 0 && !bytes.Contains(keyring, []byte(bridges[first-1].nextKey)) {
		first--
	}
	for _, bridge := range bridges[first:] {
		c.progress("fetching newer signing keys from Debian " + bridge.release)
		root := filepath.Join(scratch, bridge.release)
		if err := mmdebstrap(ctx, keys, []string{"--variant=extract", "--include=debian-archive-keyring"}, bridge.release, root); err != nil {
			return "", fmt.Errorf("this host's keyring lacks Debian 13's keys, and they could not be fetched; install debian-archive-keyring 2023.3+deb12u2 or later from Debian: %w", err)
		}
		if err := os.Rename(filepath.Join(root, keyringPath), filepath.Join(keys, bridge.release+".gpg")); err != nil {
			return "", err
		}
	}
	return keys, nil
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
