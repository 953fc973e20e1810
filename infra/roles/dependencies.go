package roles

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"paddock/secrets"
)

const (
	// dependencyTimeout is well within a scrape's default 10 s.
	dependencyTimeout = 3 * time.Second
	// probePath may be read under Vault's policy, and need not exist.
	probePath secrets.Path = "platform/check"
)

func (s *Server) watchStores(context.Context, ServerOptions) error {
	s.watch("database", s.db.Ping)
	s.watch("secret_store", func(ctx context.Context) error {
		if _, err := s.trust.store.Get(ctx, probePath); !errors.Is(err, secrets.ErrNotFound) {
			return err
		}
		return nil
	})
	return nil
}

// watch has each scrape try a service that the server depends on.
func (s *Server) watch(name string, try func(context.Context) error) {
	s.metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "paddock_dependency_up", Help: "1 if the service answered this server just now.", ConstLabels: prometheus.Labels{"dependency": name},
	}, func() float64 {
		ctx, cancel := context.WithTimeout(context.Background(), dependencyTimeout)
		defer cancel()
		if try(ctx) != nil {
			return 0
		}
		return 1
	}))
}
