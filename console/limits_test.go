package console_test

import (
	"net/http"
	"testing"
)

func TestPlansBindEachFront(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	owner := r.signUp("owner@example.com", "ours")
	key := owner.newKey("service", "sandboxes:read")
	r.sql(`UPDATE quotas SET overrides = '{"creates_per_minute": 0, "requests_per_minute": 2}'`)
	owner.post(owner.team+"/sandboxes", "template", "base").says(429, "creates_per_minute is 0 (plan free)")

	// The native and E2B APIs share one count, and the console stays open.
	for i, path := range []string{"/v1/sandboxes", "/v2/sandboxes", "/v1/sandboxes", "/v2/sandboxes"} {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, r.url+path, nil))
		request.Header = http.Header{"Authorization": {"Bearer " + key}, "X-Api-Key": {key}}
		answer := must(http.DefaultClient.Do(request)) //nolint:bodyclose // on the next line
		answer.Body.Close()
		if want := []int{200, 429}[i/2]; answer.StatusCode != want || (want == 429 && answer.Header.Get("Retry-After") == "") {
			t.Errorf("request %d, for %s, got %d %v, want %d", i+1, path, answer.StatusCode, answer.Header, want)
		}
	}
	owner.get(owner.team + "/members").says(200)
}
