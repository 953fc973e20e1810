package snapshot

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"paddock/vm/vmtest"
	"paddock/vm/volume"
)

// diskRemote keeps objects out of the memory that is being measured.
type diskRemote struct {
	dir   string
	names atomic.Int64
}

func (d *diskRemote) NewName(context.Context, Kind) (string, error) {
	return fmt.Sprintf("%032d", d.names.Add(1)), nil
}

func (d *diskRemote) Put(_ context.Context, name string, data []byte) error {
	return os.WriteFile(filepath.Join(d.dir, name), data, 0o600)
}

func (d *diskRemote) Get(_ context.Context, name string, offset, _ int64) (io.ReadCloser, error) {
	file, err := os.Open(filepath.Join(d.dir, name))
	if err == nil {
		_, err = file.Seek(offset, io.SeekStart)
	}
	return file, err
}

// filled writes data of which half compresses away.
func filled(name string, seed byte, size int64) edit {
	return editFile(name, func(f *os.File) error {
		source, block := rand.NewChaCha8([32]byte{seed}), make([]byte, mib)
		for offset := int64(0); offset < size; offset += mib {
			for page := 0; page < mib; page += 8192 {
				_, _ = source.Read(block[page:][:4096])
			}
			if _, err := f.WriteAt(block, offset); err != nil {
				return err
			}
		}
		return f.Sync()
	})
}

// benchSizes runs a benchmark on a snapshot, and on one with ten times the disk
// contents and four times the memory.
func benchSizes(b *testing.B, run func(b *testing.B, entry *Entry, remote Remote)) {
	for _, size := range []struct{ disk, memory int64 }{{128, 128}, {1280, 512}} {
		b.Run(fmt.Sprintf("disk=%dMiB,memory=%dMiB", size.disk, size.memory), func(b *testing.B) {
			entry := create(b, openCache(b, vmtest.Volume(b)), "first", nil,
				filled("disk", 1, size.disk*mib), resize("disk", 10<<30), filled("memory", 2, size.memory*mib))
			run(b, entry, &diskRemote{dir: b.TempDir()})
		})
	}
}

func reportPeakMemory(b *testing.B) (report func()) {
	debug.FreeOSMemory()
	check(b, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
	return func() { b.ReportMetric(float64(procValue(b, "status", "VmHWM"))/1024, "peak-MiB") }
}

func BenchmarkFirstUpload(b *testing.B) {
	benchSizes(b, func(b *testing.B, entry *Entry, remote Remote) {
		b.SetBytes(entry.item.Bytes)
		defer reportPeakMemory(b)()
		for b.Loop() {
			store(b, entry, tenantKeys, nil, remote)
		}
	})
}

func BenchmarkSecondUpload(b *testing.B) {
	benchSizes(b, func(b *testing.B, entry *Entry, remote Remote) {
		ref, up := store(b, entry, tenantKeys, nil, remote)
		unix.Sync()
		for generation := uint64(0); b.Loop(); generation++ {
			b.StopTimer()
			data, at := noise(generation, 16*mib), int64(generation%7)*17*mib
			entry = create(b, entry.cache, fmt.Sprint("g", generation), entry, write("disk", at, data), write("memory", at+4096, data))
			for _, f := range entry.item.Files { // as a capture leaves them: flushed, and not in the page cache
				check(b, volume.Flush(entry.item.path(f.Name)))
				check(b, editFile(f.Name, func(f *os.File) error { return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) })(entry.Dir()))
			}
			b.StartTimer()
			ref, up = store(b, entry, tenantKeys, ref, remote)
		}
		b.ReportMetric(float64(up.UploadedBytes)/mib, "sent-MiB")
	})
}

func BenchmarkFetch(b *testing.B) {
	benchSizes(b, func(b *testing.B, entry *Entry, remote Remote) {
		ref, _ := store(b, entry, tenantKeys, nil, remote)
		b.SetBytes(entry.item.Bytes)
		defer reportPeakMemory(b)()
		for b.Loop() {
			b.StopTimer()
			entry.Release()
			entry.cache.Remove(ref.ID)
			b.StartTimer()
			entry = fetch(b, entry.cache, ref, remote)
		}
	})
}
