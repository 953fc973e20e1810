package e2b

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"paddock/api/client"
	"paddock/e2e/stack"
)

type connection struct {
	ID           string `json:"sandboxID"`
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

func decode[T any](t *testing.T, reply stack.Reply, status int) (body T) {
	t.Helper()
	if err := json.Unmarshal(reply.Body, &body); err != nil || reply.Status != status {
		t.Fatalf("got %d %s (%v), want %d", reply.Status, reply.Body, err, status)
	}
	return body
}

func wantFailure(t *testing.T, what string, reply stack.Reply, status int, words string) {
	t.Helper()
	var failure struct {
		Code    int
		Message string
	}
	_ = json.Unmarshal(reply.Body, &failure)
	if reply.Status != status || failure.Code != status || !strings.Contains(failure.Message, words) || reply.Header.Get("Should-Retry") != "false" {
		t.Errorf("%.200s: got %d %.300s, want a final %d with %q", what, reply.Status, reply.Body, status, words)
	}
}

// testRefusals checks that what Paddock cannot do is named, and makes nothing.
func (w *world) testRefusals(t *testing.T) {
	owner := w.newTenant(t, "refusals")
	const create = "POST /v2/sandboxes "
	for request, words := range map[string]string{
		create + `{"mcp":{}}`: "mcp",
		create + `{"iam":{"tokens":{"aws":{"audience":"a","tokenType":"JWT-SVID"}}}}`: "iam",
		create + `{"volumeMounts":[{"name":"a","path":"/a"}]}`:                        "volumes",
		create + `{"network":{"egressProxy":{"address":"proxy.test:1080"}}}`:          "egressProxy",
		create + `{"network":{"httpsPorts":[8443]}}`:                                  "httpsPorts",
		create + `{"network":{"exposeLocalhostPorts":false}}`:                         "exposeLocalhostPorts",
		create + `{"network":{"dnsServers":["192.0.2.1"]}}`:                           "dnsServers",
		create + `{"network":{"maskRequestHost":"a b"}}`:                              "host mask",
		create + `{"network":{"denyOut":["a.test"]}}`:                                 "denyOut",
		create + `{"network":{"surprise":1}}`:                                         `"surprise"`,
		create + `{"envVars":{"A":"${e2b.secrets.a}"}}`:                               "envVars",
		create + `{"autoResume":{"enabled":true},"autoPauseMemory":false}`:            "autoResume",
		create + `{"timeout":-1}`:                                                     "timeout",
		create + `{"timeout":0}`:                                                      "timeout",
		create + `{"cpuCount":1000}`:                                                  "vcpus",
		create + `{"metadata":{"a":1}}`:                                               "metadata",
		create + `{"metadata":{"a":"\u0000"}}`:                                        "labels",
		create + `{} {}`:                                                              "not JSON",
		create + `[]`:                                                                 "the body",
		`POST /volumes {"name":"a"}`:                                                  "volumes",
		`GET /volumecontent/a/file `:                                                  "volumes",
		`PATCH /v2/templates/a {"public":true}`:                                       "this call",
		`GET /v2/sandboxes?state=gone `:                                               "state",
		`GET /v2/sandboxes?metadata=a%3D%25 `:                                         "metadata",
		`GET /v2/sandboxes?template=%00 `:                                             "template",
		`GET /v2/sandboxes?limit=1001 `:                                               "limit",
		`GET /v2/sandboxes?nextToken=x `:                                              "cursor",
		`GET /snapshots?name=%ff `:                                                    "name",
		`GET /templates?teamID=another `:                                              "E2B_TEAM_ID",
		`POST /v3/templates {"name":"a","minFreeDiskMb":1}`:                           "minFreeDiskMb",
		`POST /v3/templates {"name":"a","maxCpuCount":4}`:                             "maxCpuCount",
		`POST /secrets {"name":"a","value":"b","randomizedPlaceholder":true}`:         "randomizedPlaceholder",
		`POST /secrets {"name":"sec_a","value":"b"}`:                                  "sec_",
	} {
		parts := strings.SplitN(request, " ", 3)
		wantFailure(t, request, owner.Do(t, parts[0], parts[1], parts[2]), http.StatusBadRequest, words)
	}
	huge := `{"templateID":"` + strings.Repeat("a", 1<<20) + `"}`
	wantFailure(t, "a large body", owner.Do(t, http.MethodPost, "/sandboxes", huge), http.StatusRequestEntityTooLarge, "larger than")
	wantFailure(t, "a template", owner.Do(t, http.MethodPost, "/sandboxes", `{"templateID":"none-such"}`), http.StatusNotFound, "none-such")
	if made := stack.All(t, owner.Sandboxes(t.Context(), client.SandboxFilter{})); len(made) > 0 {
		t.Errorf("refused calls made %v", made)
	}
}
