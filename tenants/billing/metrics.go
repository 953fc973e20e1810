package billing

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const scrapeTimeout = 5 * time.Second

var (
	waitingMetric = prometheus.NewDesc("paddock_stripe_events_waiting", "Meter events that Stripe is not known to have.", nil, nil)
	failingMetric = prometheus.NewDesc("paddock_stripe_tenants_failing", "Tenants whose last exchange with Stripe failed.", nil, nil)
)

// Describe implements prometheus.Collector.
func (s *Service) Describe(out chan<- *prometheus.Desc) {
	out <- waitingMetric
	out <- failingMetric
}

// Collect implements prometheus.Collector.
func (s *Service) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	backlog, err := s.system().Backlog(ctx)
	if err != nil {
		out <- prometheus.NewInvalidMetric(waitingMetric, err)
		return
	}
	out <- prometheus.MustNewConstMetric(waitingMetric, prometheus.GaugeValue, float64(backlog.Events))
	out <- prometheus.MustNewConstMetric(failingMetric, prometheus.GaugeValue, float64(backlog.Failing))
}
