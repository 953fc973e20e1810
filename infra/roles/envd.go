package roles

import (
	"context"
	"net/http"

	"paddock/api/e2b/envd"
)

func (s *Server) envdFront(_ context.Context, o ServerOptions, next http.Handler) (http.Handler, error) {
	return envd.New(envd.Config{
		Access: s.access, Previews: s.previews, Signer: s.trust.signer, Standing: s.standing,
		Admit: s.quota.AdmitRequest, Transport: s.fleet.PortTransport,
		SearchSignatures: o.Previews.Local, Log: o.Log, Metrics: s.metrics,
	}, next), nil
}
