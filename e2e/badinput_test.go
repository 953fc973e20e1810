package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

// The route walk sends malformed bodies and NUL bytes to every route. These are the mistakes of single routes.
func TestBadInputIsRefusedClearly(t *testing.T) {
	t.Parallel()
	cluster := stack.Shared(t)
	owner := cluster.Tenant(t)
	sandbox := owner.NewSandbox(t, wire.CreateSandbox{})
	process := stack.Must(owner.Start(t.Context(), sandbox, wire.StartProcess{Command: "sleep 600"}))(t).ID
	const create, sb = "POST /v1/sandboxes", " /v1/sandboxes/SB"
	long := strings.Repeat("a", 200_000)
	for _, c := range []struct {
		call, body string
		status     int
		words      string
	}{
		{create, `{"template":"nope"}`, 404, "template"},
		{create, `{"template":"base","checkpoint_id":"x"}`, 400, "not both"},
		{create, `{"from_disk":true}`, 400, "checkpoint_id"},
		{create, `{"vcpus":0}`, 400, "vcpus"},
		{create, `{"vcpus":1.5}`, 400, "vcpus"},
		{create, `{"vcpus":1,"VCPUS":0}`, 400, "VCPUS"},
		{create, `{"memory_mib":-512}`, 400, "memory_mib"},
		{create, `{"memory_mib":9007199254740993}`, 400, "memory_mib"},
		{create, `{"disk_mib":1}`, 400, "disk_mib"},
		{create, `{"timeout_seconds":0}`, 400, "timeout_seconds"},
		{create, `{"timeout_seconds":1e30}`, 400, "timeout_seconds"},
		{create, `{"checkpoint_interval_seconds":1}`, 400, "checkpoint_interval_seconds"},
		{create, `{"env":{"A=B":"c"}}`, 400, "env"},
		{create, `{"env":{"A":"` + long + `"}}`, 400, "env"},
		{create, `{"labels":{"a":"` + long + `"}}`, 400, "labels"},
		{create, `{"` + long + `":1}`, 400, "unexpected"},
		{create, `{"egress":{"allow":[{"surprise":1}]}}`, 400, "surprise"},
		{create, `{"egress_profile":"nope"}`, 404, "egress_profile"},
		{"PATCH" + sb, `{"subject":"bob"}`, 400, "subject"},
		{"PATCH" + sb, `{"wake_at":"tomorrow"}`, 400, "wake_at"},
		{"PATCH" + sb, `{"labels":{"kept":"no"},"checkpoint_interval_seconds":1}`, 400, "checkpoint_interval_seconds"},
		{"POST" + sb + "/fork", `{"count":101}`, 400, "count"},
		{"POST" + sb + "/exec", ``, 400, "body"},
		{"POST" + sb + "/exec", `null`, 400, ""},
		{"POST" + sb + "/exec", `{"command":null}`, 400, "command"},
		{"POST" + sb + "/exec", `{"command":"` + long + `"}`, 400, "command"},
		{"POST" + sb + "/exec", `{"command":"true","user":"nobody-here"}`, 400, "unknown_user"},
		{"POST" + sb + "/exec", `{"command":"true","cwd":"/nowhere"}`, 400, "bad_cwd"},
		{"POST" + sb + "/processes", `{"command":"true","argv":["true"]}`, 400, "either"},
		{"POST" + sb + "/processes", `{"argv":["no-such-program"]}`, 400, "no_such_program"},
		{"POST" + sb + "/processes", `{"argv":[""]}`, 400, ""},
		{"POST" + sb + "/processes", `{"command":"true","pty":{"cols":70000}}`, 400, "pty"},
		{"POST" + sb + "/processes/PR/signal", `{"signal":"SIGNOPE"}`, 400, "signal"},
		{"POST" + sb + "/processes/PR/signal", `{"signal":"200"}`, 400, "signal"},
		{"POST" + sb + "/processes/PR/input", `{"data":"not base64"}`, 400, "data"},
		{"POST" + sb + "/processes/PR/input", `{"data":"aGkK"}`, 409, "stdin_closed"},
		{"POST" + sb + "/processes/PR/resize", `{}`, 409, "no_pty"},
		{"GET" + sb + "/files", ``, 400, "path"},
		{"GET" + sb + "/files?path=%ff", ``, 400, "UTF-8"},
		{"GET" + sb + "/files?path=nothing", ``, 404, "no_such_file"},
		{"GET" + sb + "/files?path=/etc", ``, 400, "not_a_file"},
		{"GET" + sb + "/files?path=/etc/shadow", ``, 403, "permission_denied"},
		{"PUT" + sb + "/files?path=half&user=nobody-here", `x`, 400, "unknown_user"},
		{"PUT" + sb + "/files?path=half&mode=999", `x`, 400, "mode"},
		{"GET /v1/sandboxes?state=asleep", ``, 400, "state"},
		{"GET /v1/sandboxes?subject=%ff", ``, 400, "subject"},
		{"GET /v1/sandboxes?label=%ff=a", ``, 400, "label"},
		{"GET /v1/audit/export?target=%ff", ``, 400, "target"},
		{"POST /v1/api-keys", `{"scopes":["everything"]}`, 400, "scope"},
		{"POST /v1/api-keys", `{"expires_at":"2001-01-01T00:00:00Z"}`, 400, "past"},
		{"POST" + sb + "/previews", `{"port":70000}`, 400, "port"},
		{"POST" + sb + "/volumes", `{}`, 404, "route"},
		{"PUT /v1/sandboxes", `{}`, 405, "method"},
	} {
		method, path, _ := strings.Cut(strings.NewReplacer("SB", sandbox, "PR", process).Replace(c.call), " ")
		wantProblemReply(t, c.call+" "+c.body, owner.Do(t, method, path, c.body), c.status, c.words)
	}

	if vcpus := cluster.Count(t, "SELECT max(vcpus) + 1 FROM nodes"); vcpus <= 32 {
		body := fmt.Sprintf(`{"vcpus":%d}`, vcpus)
		wantProblemReply(t, body, owner.Do(t, http.MethodPost, "/v1/sandboxes", body), http.StatusBadRequest, "size_impossible")
	}
	for name, value := range map[string]string{"Prefer": "wait=soon", "Idempotency-Key": long[:300]} {
		wantProblemReply(t, name, owner.Do(t, http.MethodPost, "/v1/sandboxes", "", name, value), http.StatusBadRequest, name)
	}
	events := "/v1/sandboxes/" + sandbox + "/processes/" + process + "/events"
	wantProblemReply(t, "a negative event ID", owner.Do(t, http.MethodGet, events, "", "Last-Event-ID", "-1"), http.StatusBadRequest, "Last-Event-ID")
	wantProblemReply(t, "an event ID to come", owner.Do(t, http.MethodGet, events, "", "Last-Event-ID", "999"), http.StatusBadRequest, "offset")

	// These are not HTTP, and so are refused before the API sees them.
	for _, header := range []string{"Prefer", "Idempotency-Key", "Authorization"} {
		if status := sendRawHTTP(t, owner, "POST /v1/sandboxes", header+": a\x00b\r\n\r\n"); status != http.StatusBadRequest {
			t.Errorf("a NUL byte in %s gave %d", header, status)
		}
	}
	for _, call := range []string{create, "PUT /v1/sandboxes/" + sandbox + "/files?path=half"} {
		if status := sendRawHTTP(t, owner, call, "Content-Length: 100\r\n\r\n{}"); status != http.StatusBadRequest {
			t.Errorf("%s with a body that was cut off gave %d", call, status)
		}
	}

	if all := stack.All(t, owner.Sandboxes(t.Context(), client.SandboxFilter{})); len(all) != 1 || len(all[0].Labels) != 0 {
		t.Errorf("the tenant now has %+v", all)
	}
	if count := cluster.Count(t, "SELECT count(*) FROM operations WHERE tenant_id = $1", owner.ID); count != 1 {
		t.Errorf("the tenant has %d operations", count)
	}
	if all := stack.All(t, owner.Processes(t.Context(), sandbox)); len(all) != 1 || all[0].Exit != nil {
		t.Errorf("the sandbox has the processes %+v", all)
	}
	owner.Sh(t, sandbox, "[ ! -e half ]")
}

// sendRawHTTP sends what Go's client would not, says that no more follows, and returns the status.
func sendRawHTTP(t *testing.T, as *stack.Tenant, call, rest string) int {
	conn := stack.Must(net.Dial("tcp", strings.TrimPrefix(as.URL, "http://")))(t).(*net.TCPConn)
	defer conn.Close()
	stack.Must(io.WriteString(conn, call+" HTTP/1.1\r\nHost: paddock\r\nAuthorization: Bearer "+as.APIKey+"\r\n"+rest))(t)
	if err := errors.Join(conn.CloseWrite(), conn.SetDeadline(time.Now().Add(stack.Patience))); err != nil {
		t.Fatal(err)
	}
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return reply.StatusCode
}
