package release

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"paddock/vm/firecracker/release/releasetest"
)

func TestInspectFollowsLinks(t *testing.T) {
	actual := releasetest.Binaries(t, t.TempDir(), "1.17.0-dev")
	linked := filepath.Join(t.TempDir(), "current")
	if err := os.Symlink(actual, linked); err != nil {
		t.Fatal(err)
	}
	got, err := Inspect(t.Context(), linked)
	if err != nil || got.Version != "1.17.0-dev" || got.Jailer != filepath.Join(actual, "jailer") {
		t.Errorf("Inspect = %+v, %v", got, err)
	}
}

func TestInspectOfAnEmptyFolder(t *testing.T) {
	if _, err := Inspect(t.Context(), t.TempDir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Inspect = %v, want fs.ErrNotExist", err)
	}
}

func TestInspectRefuses(t *testing.T) {
	dynamic, err := os.ReadFile("/bin/sh")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name, version string
		firecracker   []byte
		want          string
	}{
		{"dynamic linking", Version, dynamic, "dynamically linked"},
		{"a script", Version, []byte("#!/bin/sh\necho Firecracker v1.16.1\n"), "not a Linux executable"},
		{"another program", Version, releasetest.Program("hello\n"), "printed no version"},
		{"two releases", Version, releasetest.Program("Firecracker v1.16.0\n"), "firecracker 1.16.0 but jailer 1.16.1"},
		{"an old release", "1.15.9", releasetest.Program("Firecracker v1.15.9\n"), "needs 1.16"},
		{"another major version", "2.20.0", releasetest.Program("Firecracker v2.20.0\n"), "needs 1.16"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := releasetest.Binaries(t, t.TempDir(), c.version)
			if err := os.WriteFile(filepath.Join(dir, "firecracker"), c.firecracker, 0o755); err != nil {
				t.Fatal(err)
			}
			if _, err := Inspect(t.Context(), dir); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("Inspect = %v, want an error with %q", err, c.want)
			}
		})
	}
}
