package control

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"github.com/prometheus/client_golang/prometheus"

	"paddock/fleet/nodes"
	"paddock/fleet/workerpb"
	"paddock/secrets/ca"
	"paddock/tenants/id"
)

// expiryMemory is how long after its last call a node's certificate counts in the metric.
const expiryMemory = time.Minute

// Gate stands before all that a server offers to workers. It lets anybody join, and
// keeps the rest for nodes whose certificate is in date and not revoked.
type Gate struct {
	Nodes *nodes.Registry
	Next  http.Handler

	leaving atomic.Bool
	seen    sync.Map // id.Node to sighting
}

type sighting struct{ at, expires time.Time }

// Leave tells workers to move to another server. Those that have none are still served.
func (g *Gate) Leave() { g.leaving.Store(true) }

// ServeHTTP is for a listener with ca's AcceptNodes.
func (g *Gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	leaving := g.leaving.Load()
	if leaving {
		w.Header().Set(workerpb.LeavingHeader, "true")
	}
	switch refusal := g.check(r); {
	case refusal != nil:
		w.Header().Set("Connection", "close") // the next may show a newer certificate
		_ = connect.NewErrorWriter().Write(w, r, refusal)
	case r.URL.Path != workerpb.ReadyPath:
		g.Next.ServeHTTP(w, r)
	case leaving:
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func (g *Gate) check(r *http.Request) *connect.Error {
	node, known := ca.PeerNode(r.TLS)
	switch path := r.URL.Path; {
	case !known && (path == workerpb.ControlServiceJoinProcedure || path == workerpb.ReadyPath):
		return nil
	case !known:
		return connect.NewError(connect.CodeUnauthenticated, errors.New("a worker's certificate is needed"))
	}
	// TLS checked the date only when the connection was made.
	now, expires := time.Now(), r.TLS.VerifiedChains[0][0].NotAfter
	if now.After(expires) {
		return connect.NewError(connect.CodeUnauthenticated, errors.New("the node's certificate has expired"))
	}
	if r.URL.Path == workerpb.ControlServiceHeartbeatProcedure { // whose own statement refuses a revoked node
		g.seen.Store(node, sighting{now, expires})
		return nil
	}
	return checkWelcome(r.Context(), g.Nodes, node)
}

func checkWelcome(ctx context.Context, registry *nodes.Registry, node id.Node) *connect.Error {
	if err := registry.CheckWelcome(ctx, node); errors.Is(err, nodes.ErrRevoked) {
		return connect.NewError(connect.CodePermissionDenied, err)
	} else if err != nil {
		return connect.NewError(connect.CodeUnavailable, errors.New("the database cannot be reached"))
	}
	return nil
}

var expiryMetric = prometheus.NewDesc("paddock_node_certificate_expiry_timestamp_seconds",
	"When the first certificate expires, of the nodes that reported to this server in the last minute.", nil, nil)

// Describe implements prometheus.Collector.
func (g *Gate) Describe(out chan<- *prometheus.Desc) { out <- expiryMetric }

// Collect implements prometheus.Collector.
func (g *Gate) Collect(out chan<- prometheus.Metric) {
	var first time.Time
	for node, value := range g.seen.Range {
		if s := value.(sighting); time.Since(s.at) > expiryMemory {
			g.seen.CompareAndDelete(node, s)
		} else if first.IsZero() || s.expires.Before(first) {
			first = s.expires
		}
	}
	if !first.IsZero() {
		out <- prometheus.MustNewConstMetric(expiryMetric, prometheus.GaugeValue, float64(first.Unix()))
	}
}

type nodeKey struct{}

// withCaller tells a handler which node is calling.
func withCaller(path string, next http.Handler) (string, http.Handler) {
	return path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		node, known := ca.PeerNode(r.TLS)
		if !known && r.URL.Path != workerpb.ControlServiceJoinProcedure {
			http.Error(w, "a worker's certificate is needed", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), nodeKey{}, node)))
	})
}

func caller(ctx context.Context) id.Node {
	node, _ := ctx.Value(nodeKey{}).(id.Node)
	return node
}
