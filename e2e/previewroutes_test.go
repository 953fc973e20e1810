package e2e

import (
	"io"
	"net/http"
	"testing"

	"github.com/coder/websocket"

	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/tenants"
)

func init() {
	const (
		exec = tenants.SandboxesExec
		sb   = " /v1/sandboxes/{sandbox}"
	)
	routeSets = append(routeSets, routeSet{
		objects: func(t *testing.T, maker *stack.Tenant, ids, names map[string]string) {
			names["port"] = "8124"
			maker.Sh(t, ids["sandbox"], `python3 -S -c '
import _socket, os, time
s = _socket.socket(); s.bind(("127.0.0.1", 8124)); s.listen(8)
if not os.fork(): time.sleep(3600)' >/dev/null 2>&1`)
			stack.Must(maker.CreatePreview(t.Context(), ids["sandbox"], wire.CreatePreview{Port: 8124}))(t)
		},
		cases: []routeCase{
			{
				call: "POST" + sb + "/previews", body: `{"port":3000}`, otherBody: `{"port":3001}`, scope: exec,
				shows: "3000-{sandbox}.", action: "preview.create", target: "{sandbox}",
			},
			{
				call: "POST" + sb + "/previews", body: `{"port":3000,"public":true}`, otherBody: `{"port":3000}`, scope: exec,
				shows: `"public":true`, action: "preview.publish", target: "{sandbox}",
			},
			{call: "GET" + sb + "/previews", scope: tenants.SandboxesRead, shows: "{port}-{sandbox}."},
			{call: "DELETE" + sb + "/previews/{port}", scope: exec, action: "preview.delete", target: "{sandbox}"},
			{call: "GET" + sb + "/ports/{port}", socket: true, scope: exec, action: "port.connect", target: "{sandbox}"},
			{call: "GET" + sb + "/processes/{process}/terminal", socket: true, scope: exec},
			{call: "GET" + sb + "/files/archive?path=walk", scope: exec, shows: "private", action: "file.download", target: "{sandbox}"},
			{call: "PUT" + sb + "/files/archive?path=unpacked", scope: exec, shows: "directory", action: "file.write", target: "{sandbox}"},
		},
	})
	routeWitnesses = append(routeWitnesses, "/v1/sandboxes/{sandbox}/previews")
}

// handshake opens a WebSocket and closes it.
func handshake(t *testing.T, as *stack.Tenant, path string) stack.Reply {
	t.Helper()
	header := http.Header{}
	if as.APIKey != "" {
		header.Set("Authorization", "Bearer "+as.APIKey)
	}
	socket, response, err := websocket.Dial(t.Context(), as.URL+path, &websocket.DialOptions{HTTPHeader: header}) //nolint:bodyclose // Dial does
	if response == nil {
		t.Fatal(err)
	}
	reply := stack.Reply{Status: response.StatusCode, Header: response.Header}
	if err == nil {
		_ = socket.CloseNow()
	} else {
		reply.Body = stack.Must(io.ReadAll(response.Body))(t)
	}
	return reply
}
