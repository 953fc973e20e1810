// Package metrics keeps the machine's recent use of CPU, memory and disk.
package metrics

import (
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

// Period is the time between two samples that are kept.
const Period = 5 * time.Second

// Recorder holds the newest samples. It is safe for concurrent use.
type Recorder struct {
	mu      sync.Mutex
	samples []*guestpb.Sample // oldest first
	ticks   cpuTicks          // at the newest of them
}

type cpuTicks struct{ busy, total uint64 }

// NewRecorder returns a recorder with no samples.
func NewRecorder() *Recorder { return &Recorder{} }

// Start samples until stop is called.
func (r *Recorder) Start() (stop func()) {
	ticker, stopped := time.NewTicker(Period), make(chan struct{})
	go func() {
		defer ticker.Stop()
		for {
			r.record()
			select {
			case <-ticker.C:
			case <-stopped:
				return
			}
		}
	}()
	return func() { close(stopped) }
}

func (r *Recorder) record() {
	r.mu.Lock()
	defer r.mu.Unlock()
	var sample *guestpb.Sample
	sample, r.ticks = take(r.ticks)
	if len(r.samples) == guestpb.MaxSamples-1 { // one place is for the fresh sample
		r.samples = r.samples[1:]
	}
	r.samples = append(r.samples, sample)
}

// Reset forgets the samples.
func (r *Recorder) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.samples = nil
}

// Since returns the samples from a time on, and then a fresh one, which is not kept.
func (r *Recorder) Since(unixNanos int64) (samples []*guestpb.Sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, sample := range r.samples {
		if sample.GetUnixNanos() >= unixNanos {
			samples = append(samples, sample)
		}
	}
	fresh, ticks := take(r.ticks)
	if ticks.total == r.ticks.total && len(r.samples) > 0 { // too soon to tell
		fresh.CpuUsedPercent = r.samples[len(r.samples)-1].GetCpuUsedPercent()
	}
	return append(samples, fresh)
}

// take reads the kernel's counters. What cannot be read counts as 0.
func take(before cpuTicks) (*guestpb.Sample, cpuTicks) {
	memory := head("/proc/meminfo")
	kib := func(name string) uint64 {
		_, rest, _ := strings.Cut("\n"+memory, "\n"+name+":")
		number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
		n, _ := strconv.ParseUint(number, 10, 64)
		return n << 10
	}
	total := kib("MemTotal")
	sample := &guestpb.Sample{
		UnixNanos: time.Now().UnixNano(), CpuCount: uint32(runtime.NumCPU()),
		MemoryTotalBytes: total, MemoryUsedBytes: total - min(total, kib("MemAvailable")), MemoryCacheBytes: kib("Cached"),
	}
	var disk unix.Statfs_t
	if unix.Statfs("/", &disk) == nil {
		sample.DiskTotalBytes, sample.DiskUsedBytes = disk.Blocks*uint64(disk.Bsize), (disk.Blocks-disk.Bfree)*uint64(disk.Bsize)
	}
	now := parseTicks(head("/proc/stat"))
	if now.total > before.total && now.busy >= before.busy {
		sample.CpuUsedPercent = min(100, 100*float32(now.busy-before.busy)/float32(now.total-before.total))
	}
	return sample, now
}

// parseTicks reads the first line of /proc/stat. Time that the host took is not the guest's use.
func parseTicks(stat string) (ticks cpuTicks) {
	const idle, waiting, stolen = 4, 5, 8
	line, _, _ := strings.Cut(stat, "\n")
	for i, field := range strings.Fields(line) {
		n, err := strconv.ParseUint(field, 10, 64)
		if err != nil || i > stolen {
			continue
		}
		if ticks.total += n; i != idle && i != waiting && i != stolen {
			ticks.busy += n
		}
	}
	return ticks
}

// head returns the start of a file.
func head(path string) string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var buffer [512]byte
	n, _ := unix.Read(fd, buffer[:])
	return string(buffer[:max(n, 0)])
}
