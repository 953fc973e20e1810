package bench

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/infra/bench/proxies"
	"paddock/infra/bench/report"
)

const (
	bulkMiB = 256

	smallBytes       = 1 << 10
	smallConnections = 16
	smallRequests    = 500 // on each connection, for one sample

	largeDownloadMiB = 1024
	smallDownloadMiB = 100
)

func (l *lab) findNginx(ctx context.Context) error {
	path, version, err := proxies.FindNginx(ctx)
	l.nginx, l.parts = path, append(l.parts, version)
	return err
}

func (l *lab) startProxies() (*proxies.Rig, error) {
	r, err := proxies.Start(l.dir)
	if err == nil {
		l.after.Add(r.Close)
	}
	return r, err
}

// A load is the work of one sample, and gives a rate.
type load struct {
	name, what  string
	unit        report.Unit
	target      report.Target
	connections int
	// Each connection fetches requests replies of size bytes, which all together count as amount.
	requests, size int
	amount         float64
}

var loads = []load{{
	name: "egress-bulk", what: fmt.Sprintf("a download of %d MiB", bulkMiB), unit: report.MiBPerSecond, target: report.AtLeast(0.8),
	connections: 1, requests: 1, size: bulkMiB * mib, amount: bulkMiB,
}, {
	name: "egress-requests", what: fmt.Sprintf("1 KiB replies on %d kept-alive connections", smallConnections), unit: report.PerSecond, target: report.AtLeast(0.5),
	connections: smallConnections, requests: smallRequests, size: smallBytes, amount: smallConnections * smallRequests,
}}

func egressRates(ctx context.Context, l *lab) ([]report.Comparison, error) {
	r, err := l.startProxies()
	if err != nil {
		return nil, err
	}
	_, err = r.StartGateway(ctx, l.options.GatewayCommand)
	if err := errors.Join(err, r.StartNginx(ctx, l.nginx)); err != nil {
		return nil, err
	}
	var comparisons []report.Comparison
	for _, work := range loads {
		comparison, err := work.compare(ctx, r, l.share(3))
		if err != nil {
			return comparisons, fmt.Errorf("%s: %w", work.name, err)
		}
		comparisons = append(comparisons, comparison)
	}
	return comparisons, nil
}

func (w load) compare(ctx context.Context, r *proxies.Rig, rounds int) (report.Comparison, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	var arms []arm
	for _, through := range []netip.Addr{proxies.Gateway, proxies.Direct, proxies.Nginx} {
		conns := make([]*proxies.Conn, w.connections)
		for i := range conns {
			var err error
			if conns[i], err = r.Dial(ctx, through); err != nil {
				return report.Comparison{}, err
			}
		}
		arms = append(arms, func() (float64, error) { return w.rate(conns) })
	}
	series, err := interleave(ctx, plan{rounds: rounds, warmUp: true, rest: settleTime}, arms...)
	if err != nil {
		return report.Comparison{}, err
	}
	return report.Comparison{
		Name: w.name, Unit: w.unit, Target: w.target,
		Measured: report.Series{What: w.what + ", inspected, with injection", Samples: series[0]},
		Baseline: report.Series{What: "nginx doing the same", Samples: series[2]},
		Notes:    []string{fmt.Sprintf("client and origin reach %s %s with no proxy", report.Figure(series[1].Median()), w.unit)},
	}, nil
}

func (w load) rate(conns []*proxies.Conn) (float64, error) {
	start := time.Now()
	var clients errgroup.Group
	for _, conn := range conns {
		clients.Go(func() error {
			for range w.requests {
				if err := conn.Get(w.size); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := clients.Wait()
	return w.amount / time.Since(start).Seconds(), err
}

func egressMemory(ctx context.Context, l *lab) ([]report.Comparison, error) {
	r, err := l.startProxies()
	if err != nil {
		return nil, err
	}
	series, err := interleave(ctx, plan{rounds: l.share(6)},
		func() (float64, error) { return l.peakOfDownload(ctx, r, largeDownloadMiB) },
		func() (float64, error) { return l.peakOfDownload(ctx, r, smallDownloadMiB) },
	)
	if err != nil {
		return nil, err
	}
	return []report.Comparison{{
		Name: "egress-memory", Unit: report.MiB, Target: report.AtMost(1.2),
		Measured: report.Series{What: fmt.Sprintf("the gateway's peak in a download of %d MiB", largeDownloadMiB), Samples: series[0]},
		Baseline: report.Series{What: fmt.Sprintf("in one of %d MiB", smallDownloadMiB), Samples: series[1]},
	}}, nil
}

// peakOfDownload returns the peak memory of a fresh gateway.
func (l *lab) peakOfDownload(ctx context.Context, r *proxies.Rig, sizeMiB int) (float64, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	gateway, err := r.StartGateway(ctx, l.options.GatewayCommand)
	if err != nil {
		return 0, err
	}
	conn, err := r.Dial(ctx, proxies.Gateway)
	if err != nil {
		return 0, err
	}
	if err := conn.Get(sizeMiB * mib); err != nil {
		return 0, err
	}
	peak, err := gateway.PeakMiB()
	return peak, errors.Join(err, gateway.Stop())
}
