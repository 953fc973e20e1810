package access

import (
	"context"
	"math"
	"time"

	"paddock/tenants"
	"paddock/vm/guestpb"
)

const metricsTimeout = 15 * time.Second

// Sample is what a sandbox used at one moment, as its guest tells it: good for a chart, not for a bill.
type Sample struct {
	Time       time.Time
	CPUs       int
	CPUPercent float64 // of all CPUs together

	MemoryTotal, MemoryUsed, MemoryCache int64 // bytes
	DiskTotal, DiskUsed                  int64
}

// Metrics returns the samples of the last two hours from a time on, oldest first, ending
// with a fresh one. It needs the scope sandboxes:read, and is no use of the sandbox:
// it neither wakes it nor keeps it awake. One that is not running has no samples.
func (s *Service) Metrics(ctx context.Context, target Target, since time.Time) ([]Sample, error) {
	if err := s.audit.Require(ctx, target.Caller, tenants.SandboxesRead, "sandbox.metrics", string(target.Sandbox)); err != nil {
		return nil, err
	}
	agent, err := s.fleet.Peek(ctx, target.Caller, target.Sandbox)
	if agent == nil {
		return nil, err
	}
	request := &guestpb.MetricsRequest{}
	if since.Unix() > 0 {
		request.SinceUnixNanos = min(since.Unix(), math.MaxInt64/int64(time.Second)-1)*int64(time.Second) + int64(since.Nanosecond())
	}
	bounded, cancel := context.WithTimeout(ctx, metricsTimeout)
	defer cancel()
	reply, err := agent.Metrics(bounded, request)
	var samples []Sample
	for _, sample := range reply.GetSamples()[max(0, len(reply.GetSamples())-guestpb.MaxSamples):] {
		samples = append(samples, tameSample(sample))
	}
	return samples, s.explain(ctx, target, err)
}

// tameSample keeps a guest's numbers within what JSON and a chart can take.
func tameSample(s *guestpb.Sample) Sample {
	size := func(bytes uint64) int64 { return int64(min(bytes, 1<<52)) }
	percent := float64(s.GetCpuUsedPercent())
	if math.IsNaN(percent) {
		percent = 0
	}
	return Sample{
		Time: time.Unix(0, s.GetUnixNanos()).UTC(), CPUs: int(min(s.GetCpuCount(), 1024)), CPUPercent: math.Round(min(max(percent, 0), 100)*100) / 100,
		MemoryTotal: size(s.GetMemoryTotalBytes()), MemoryUsed: size(s.GetMemoryUsedBytes()), MemoryCache: size(s.GetMemoryCacheBytes()),
		DiskTotal: size(s.GetDiskTotalBytes()), DiskUsed: size(s.GetDiskUsedBytes()),
	}
}
