package worker

import "github.com/prometheus/client_golang/prometheus"

var (
	leasedMetric    = prometheus.NewDesc("paddock_worker_leased", "1 while the worker holds its lease; without it nothing leaves a sandbox.", nil, nil)
	sandboxesMetric = prometheus.NewDesc("paddock_worker_sandboxes", "Sandboxes with a VM on this worker.", nil, nil)
	volumeMetric    = prometheus.NewDesc("paddock_worker_volume_bytes", "Size of the worker's volume.", nil, nil)
	freeMetric      = prometheus.NewDesc("paddock_worker_volume_free_bytes", "Free space on the worker's volume.", nil, nil)
)

// Leased reports whether a server has renewed the worker's lease in time.
func (w *Worker) Leased() bool { return w.egress.leased() }

// Describe implements prometheus.Collector.
func (w *Worker) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{leasedMetric, sandboxesMetric, volumeMetric, freeMetric} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (w *Worker) Collect(out chan<- prometheus.Metric) {
	var leased, sandboxes float64
	if w.Leased() {
		leased = 1
	}
	for _, sb := range w.all() {
		if sb.view().machine != nil {
			sandboxes++
		}
	}
	out <- prometheus.MustNewConstMetric(leasedMetric, prometheus.GaugeValue, leased)
	out <- prometheus.MustNewConstMetric(sandboxesMetric, prometheus.GaugeValue, sandboxes)
	out <- measure(volumeMetric, w.config.Volume.Total)
	out <- measure(freeMetric, w.config.Volume.Free)
}

func measure(desc *prometheus.Desc, read func() (int64, error)) prometheus.Metric {
	value, err := read()
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value))
}
