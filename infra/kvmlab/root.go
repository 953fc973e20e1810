package kvmlab

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

//go:embed scripts
var scripts embed.FS

// What scripts/build-root.sh leaves in its folder.
const (
	rootKernel    = "vmlinuz"
	rootInitramfs = "initramfs"
	rootDisk      = "root.ext4"
)

// ensureRoot returns the folder with the lab's kernel and root disk, which it
// builds once for each version of the scripts.
func ensureRoot(ctx context.Context, cacheDir string, out io.Writer) (string, error) {
	recipe, err := fs.Sub(scripts, "scripts")
	if err != nil {
		return "", err
	}
	digest, err := digestOf(recipe)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cacheDir, fmt.Sprintf("kvmlab-%.8x", digest))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	fmt.Fprintln(out, "kvmlab: building the lab's root disk, which is then cached")
	if err := os.MkdirAll(cacheDir, 0o755); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(cacheDir, ".kvmlab-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := errors.Join(os.Chmod(partial, 0o755), os.CopyFS(partial, recipe)); err != nil {
		return "", err
	}
	build := command(ctx, "sh", "build-root.sh")
	build.Dir = partial
	if err := quietly(build); err != nil {
		return "", err
	}
	if err := os.Rename(partial, dir); err != nil && !errors.Is(err, fs.ErrExist) { // another run may have won
		return "", err
	}
	return dir, nil
}

func digestOf(files fs.FS) ([]byte, error) {
	entries, err := fs.ReadDir(files, ".")
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	for _, entry := range entries {
		text, err := fs.ReadFile(files, entry.Name())
		if err != nil {
			return nil, err
		}
		hash.Write(text)
	}
	return hash.Sum(nil), nil
}
