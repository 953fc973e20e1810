package roles

import (
	"context"
	"net/http"
	"strings"

	"paddock/api/e2b"
)

func (s *Server) e2bFront(_ context.Context, o ServerOptions, next http.Handler) (http.Handler, error) {
	return e2b.New(e2b.Config{
		DB: s.db, Audit: s.audit, Keys: s.keys, Standing: s.standing, Signer: s.trust.signer, Quota: s.quota,
		Fleet: s.fleet, Access: s.access, Outbound: s.outbound, Previews: s.previews, Builds: s.builds,
		PublicURL: o.PublicURL, Log: o.Log, Metrics: s.metrics,
	}, next), nil
}

// e2bEnv is what dev's env file tells the E2B SDKs, as NAME=value. It sets every address, so that none falls back to E2B's.
func (d *Dev) e2bEnv() []string {
	return []string{
		"E2B_API_KEY=" + strings.Replace(d.APIKey, "pdk_", "e2b_", 1), "E2B_DOMAIN=" + d.server.previews.Domain().String(),
		"E2B_API_URL=" + d.URL, "E2B_SANDBOX_URL=" + d.URL, "E2B_VOLUME_API_URL=" + d.URL,
	}
}
