package image

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCacheBuildsOnceAndWhole(t *testing.T) {
	c := Cache{Dir: t.TempDir()}
	var builds atomic.Int32
	failure := errors.New("cut short")
	r := recipe{kind: "thing", inputs: []string{"a"}, build: func(_ context.Context, out, _ string) error {
		err := os.WriteFile(filepath.Join(out, "thing"), []byte("abc"), 0o644)
		if builds.Add(1) == 1 {
			return failure
		}
		return err
	}}
	if _, err := c.get(t.Context(), r); !errors.Is(err, failure) {
		t.Fatalf("a failed build gave %v", err)
	}
	if left, _ := os.ReadDir(c.Dir); len(left) != 1 || left[0].Name() != "thing.lock" {
		t.Errorf("a failed build left %v", left)
	}
	must(t, os.MkdirAll(filepath.Join(c.Dir, "thing.partial/scratch/litter"), 0o755)) // as after a crash
	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			if image, err := c.get(t.Context(), r); err != nil || !strings.HasPrefix(image.Digest, "ba7816bf8f01cfea") {
				t.Errorf("got %+v (%v)", image, err)
			}
		})
	}
	users.Wait()
	r.inputs = []string{"b"}
	if _, err := c.get(t.Context(), r); err != nil || builds.Load() != 3 {
		t.Errorf("a failure and two recipes took %d builds (%v)", builds.Load(), err)
	}
}

func TestPruneKeepsWhatIsRecent(t *testing.T) {
	c := Cache{Dir: t.TempDir()}
	for name, hours := range map[string]int{"base-old": 9, "initramfs-a": 0, "initramfs-b": 2, "initramfs-c": 3, "initramfs-d": 4} {
		must(t, os.Mkdir(filepath.Join(c.Dir, name), 0o755))
		must(t, os.Chtimes(filepath.Join(c.Dir, name), time.Time{}, time.Now().Add(-time.Duration(hours)*time.Hour)))
	}
	c.pruneInitramfs()
	if left, _ := os.ReadDir(c.Dir); fmt.Sprint(left) != "[d base-old/ d initramfs-a/ d initramfs-b/ d initramfs-c/]" {
		t.Errorf("left %v", left)
	}
}

func TestCancelledToolLeavesNothing(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") != "true" {
		t.Skip("this test needs root")
	}
	dir, mark := t.TempDir(), rand.Text()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		for ctx.Err() == nil {
			if _, err := os.Stat(dir + "/ready"); err == nil {
				cancel()
			}
			time.Sleep(5 * time.Millisecond)
		}
	}()
	err := run(ctx, "dash", "sh", "-ec", `mkdir "$1/m"; mount -t tmpfs $0 "$1/m"; setsid sh -c ': >"$1/ready"; sleep 1000; :' $0 "$1" >&- 2>&- & wait`, mark, dir)
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range append(files, "/proc/self/mounts") {
		if text, _ := os.ReadFile(file); strings.Contains(string(text), mark) {
			t.Errorf("%s shows what the tool left", file)
		}
	}
}

func TestAgentMustBeStatic(t *testing.T) {
	for path, want := range map[string]string{"/bin/ls": "CGO_ENABLED=0", "/etc/passwd": "not a Linux program"} {
		if _, err := (Cache{Dir: t.TempDir()}).Initramfs(t.Context(), Kernel{}, path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", path, err)
		}
	}
}

func FuzzUnpackKernel(f *testing.F) {
	const elf = "\x7fELF and the rest"
	encoder, err := zstd.NewWriter(nil)
	must(f, err)
	bzImage := append(encoder.EncodeAll([]byte(elf), make([]byte, 2*sectorBytes)), 0, 0, 0, 0)
	bzImage[setupSectorsAt] = 1
	copy(bzImage[magicAt:], "HdrS")
	binary.LittleEndian.PutUint32(bzImage[payloadLengthAt:], uint32(len(bzImage)-2*sectorBytes))
	if got, err := unpackKernel(bzImage); string(got) != elf {
		f.Fatalf("unpacked %q (%v)", got, err)
	}
	f.Add(bzImage)
	f.Add(bzImage[:len(bzImage)-9])
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := unpackKernel(data); err == nil && !strings.HasPrefix(string(got), "\x7fELF") {
			t.Errorf("unpacked %q", got)
		}
	})
}
