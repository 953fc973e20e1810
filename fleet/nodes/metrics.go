package nodes

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const scrapeTimeout = 5 * time.Second

type gauge struct {
	desc  *prometheus.Desc
	value func(Node) float64
}

func newGauge(name, help string, value func(Node) float64) gauge {
	return gauge{prometheus.NewDesc("paddock_node_"+name, help, []string{"node"}, nil), value}
}

var gauges = []gauge{
	newGauge("silence_seconds", "Time since the node's last heartbeat.", func(n Node) float64 { return n.Silence.Seconds() }),
	newGauge("memory_bytes", "Memory that the node offers to VMs.", func(n Node) float64 { return float64(n.MemoryMiB << 20) }),
	newGauge("memory_reserved_bytes", "Memory held by the node's sandboxes.", func(n Node) float64 { return float64(n.ReservedMemoryMiB << 20) }),
	newGauge("disk_bytes", "Disk that the node offers to VMs.", func(n Node) float64 { return float64(n.DiskMiB << 20) }),
	newGauge("disk_reserved_bytes", "Disk held by the node's sandboxes.", func(n Node) float64 { return float64(n.ReservedDiskMiB << 20) }),
	newGauge("lost", "1 if the node has been marked lost.", func(n Node) float64 { return one(n.LostAt != nil) }),
	newGauge("open", "1 unless the node is cordoned, draining, stopped or lost.", func(n Node) float64 { return one(n.Intent == Open && !n.Away && n.LostAt == nil) }),
	newGauge("disk_low", "1 if the node refuses starts for lack of disk.", func(n Node) float64 { return one(n.DiskLow) }),
	newGauge("pooled_vms", "Ready VMs in the node's warm pool.", func(n Node) float64 { return float64(n.Pooled) }),
}

func one(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// Describe implements prometheus.Collector.
func (r *Registry) Describe(out chan<- *prometheus.Desc) {
	for _, g := range gauges {
		out <- g.desc
	}
}

// Collect implements prometheus.Collector.
func (r *Registry) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	all, err := r.List(ctx)
	if err != nil {
		out <- prometheus.NewInvalidMetric(gauges[0].desc, err)
	}
	for _, node := range slices.DeleteFunc(all, func(n Node) bool { return n.Revoked }) {
		for _, g := range gauges {
			out <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, g.value(node), string(node.ID))
		}
	}
}
