package volume_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"paddock/vm/vmtest"
	"paddock/vm/volume"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tmpfs returns a file system of 256 MiB that cannot reflink.
func tmpfs(t *testing.T) string {
	vmtest.Need(t, "mkfs.btrfs")
	dir := t.TempDir()
	must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=256m"))
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

func allocated(t *testing.T, path string) int64 {
	var stat syscall.Stat_t
	must(t, syscall.Stat(path, &stat))
	return stat.Blocks * 512
}

func loopDevices(image string) (n int) {
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		if name, _ := os.ReadFile(file); strings.TrimSpace(string(name)) == image {
			n++
		}
	}
	return n
}

func TestImage(t *testing.T) {
	dir := filepath.Join(tmpfs(t), "a volume, here")
	if _, err := volume.Open(t.Context(), dir, volume.Options{}); !errors.Is(err, volume.ErrNoReflink) || volume.CanReflink(dir) {
		t.Fatalf("tmpfs without an image gave %v", err)
	}
	open := func() *volume.Volume {
		v, err := volume.Open(t.Context(), dir, volume.Options{AllowImage: true, ImageGiB: 4})
		must(t, err)
		t.Cleanup(func() { must(t, v.Close()) })
		return v
	}
	open()
	v := open() // as after a crash
	if n := loopDevices(dir + ".img"); n != 1 || !volume.CanReflink(v.Path()) {
		t.Fatalf("the image has %d loop devices, or cannot reflink", n)
	}
	free, err := v.Free()
	must(t, err)
	if total, err := v.Total(); err != nil || free <= 0 || free > 256<<20 || total < free || total > 1<<30 {
		t.Errorf("on 256 MiB, the image has %d of %d bytes free (%v)", free, total, err)
	}

	a, b := filepath.Join(dir, "a"), filepath.Join(dir, "b")
	must(t, os.WriteFile(a, []byte("first"), 0o600))
	must(t, volume.Clone(b, a))
	must(t, os.WriteFile(a, []byte("second"), 0o600))
	if err := volume.Clone(b, a); !errors.Is(err, os.ErrExist) {
		t.Errorf("a clone onto a file gave %v", err)
	}
	must(t, v.Close())
	for deadline := time.Now().Add(vmtest.Patience); loopDevices(dir+".img") > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the loop device is left")
		}
	}
	open()
	if got, err := os.ReadFile(b); string(got) != "first" {
		t.Errorf("the clone holds %q (%v)", got, err)
	}

	inner, err := volume.Open(t.Context(), filepath.Join(dir, "inner"), volume.Options{})
	must(t, err)
	must(t, inner.Close())
}

func TestCopy(t *testing.T) {
	src, dst := filepath.Join(t.TempDir(), "src"), filepath.Join(tmpfs(t), "dst")
	want := make([]byte, 9<<20+5)
	rand.Read(want[3<<20-7 : 3<<20+100])
	must(t, os.WriteFile(src, want[:6<<20+1], 0o600)) // written zeros, then a hole
	must(t, os.Truncate(src, int64(len(want))))

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := volume.Copy(cancelled, dst, src); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled copy gave %v", err)
	}
	if err := volume.Clone(dst, src); !errors.Is(err, volume.ErrNoReflink) {
		t.Errorf("a clone to another file system gave %v", err)
	}
	must(t, volume.Copy(t.Context(), dst, src)) // so neither left a file
	if got, err := os.ReadFile(dst); !bytes.Equal(got, want) || allocated(t, dst) > 1<<20 {
		t.Errorf("the copy differs, or takes %d bytes (%v)", allocated(t, dst), err)
	}

	must(t, syscall.Mount("", filepath.Dir(dst), "", syscall.MS_REMOUNT, "size=132k"))
	if err := volume.Copy(t.Context(), dst+"2", src); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a copy to a full disk gave %v", err)
	}
}
