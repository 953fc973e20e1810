package roles

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// status answers probes and scrapes. A worker with no lease is healthy but not
// ready, since a restart would not bring its servers back.
func (w *Worker) status() http.Handler {
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(w.worker, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	mux.HandleFunc("GET /healthz", func(reply http.ResponseWriter, _ *http.Request) { fmt.Fprintln(reply, "ok") })
	mux.HandleFunc("GET /readyz", func(reply http.ResponseWriter, _ *http.Request) {
		if !w.worker.Leased() {
			http.Error(reply, "no server has renewed this worker's lease", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(reply, "ok")
	})
	return mux
}
