package e2b

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/origins"
	"paddock/e2e/stack"
)

func (w *world) newTenant(t *testing.T, name string) *stack.Tenant {
	t.Helper()
	var made struct {
		Key string `json:"api_key"`
	}
	if err := json.Unmarshal(stack.Output(t, "admin", "tenant", "create", name, "--data", w.Data, "--json"), &made); err != nil {
		t.Fatal(err)
	}
	native := stack.Must(client.New(w.URL, made.Key, client.WithoutRetries()))(t)
	t.Cleanup(native.Close)
	return &stack.Tenant{Client: native, URL: w.URL, APIKey: made.Key}
}

func e2bKey(as *stack.Tenant) []string {
	return []string{"E2B_API_KEY=" + strings.Replace(as.APIKey, "pdk_", "e2b_", 1)}
}

func (w *world) testNetwork(t *testing.T) {
	owner := w.newTenant(t, "network")
	stack.Must(owner.PutEgressProfile(t.Context(), "usual", wire.EgressRules{Allow: []wire.EgressRule{{Host: "usual." + origins.Domain}}}))(t)
	stack.Must(owner.UpdateEgressSettings(t.Context(), wire.UpdateEgressSettings{
		DefaultProfile: "usual", Deny: &[]wire.EgressRule{{Host: "banned." + origins.Domain}},
	}))(t)
	w.python(t, newPython, e2bKey(owner), "network.py", origins.Domain, w.origins.Web.String(), w.origins.Bystander.String())

	var got []string
	for _, r := range w.origins.Requests(func(r origins.Request) bool { return r.Path == "/headers" }) {
		got = append(got, strings.Join([]string{strings.TrimSuffix(r.Host, "."+origins.Domain), r.Header.Get("Authorization"), r.Header.Get("X-Literal")}, "|"))
	}
	want := []string{"api|Bearer first value|literal one", "api|Bearer second value|literal one", "api||literal two", "usual||"}
	if !slices.Equal(got, want) {
		t.Errorf("the origin got the headers %q, want %q", got, want)
	}
	if log := w.Log(); strings.Contains(log, "literal one") || strings.Contains(log, "first value") {
		t.Error("a header's value is in the log")
	}

	// A key never gets more than its scopes and profiles give it.
	limited, _ := owner.WithKey(t, wire.CreateKey{Scopes: []string{"sandboxes:read", "sandboxes:write"}, EgressProfiles: []string{"usual"}})
	usual := `"usual.` + origins.Domain + `"`
	for body, words := range map[string]string{
		`{"network":{"allowOut":["0.0.0.0/0"]}}`:                                                         "narrow",
		`{"network":{"allowOut":["api.` + origins.Domain + `"],"denyOut":["0.0.0.0/0"]}}`:                "narrow",
		`{"network":{"rules":{` + usual + `:[{"transform":{"headers":{"A":"${e2b.secrets.token}"}}}]}}}`: "narrow",
		`{"network":{"rules":{` + usual + `:[{"transform":{"headers":{"A":"literal"}}}]}}}`:              "secrets:write",
		`{"metadata":{"paddock.egress_profile":"open"}}`:                                                 "may not use",
	} {
		wantFailure(t, body, limited.Do(t, http.MethodPost, "/v2/sandboxes", body), http.StatusForbidden, words)
	}
	for _, body := range []string{`{"allow_internet_access":false}`, `{"network":{"allowOut":[` + usual + `],"denyOut":["0.0.0.0/0"]}}`} {
		made := decode[connection](t, limited.Do(t, http.MethodPost, "/v2/sandboxes", body), http.StatusCreated)
		wantFailure(t, "an update", limited.Do(t, http.MethodPut, "/sandboxes/"+made.ID+"/network", `{"allowOut":["*"]}`), http.StatusForbidden, "narrow")
		stack.Must(owner.Delete(t.Context(), made.ID))(t)
	}
}
