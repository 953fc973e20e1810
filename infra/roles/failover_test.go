package roles

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"paddock/fleet/workerpb"
	"paddock/secrets/ca"
	"paddock/secrets/local"
	"paddock/tenants/id"
)

func TestAWorkerLeavesAServerThatIsOfNoUse(t *testing.T) {
	t.Parallel()
	authority := must(ca.Open(t.Context(), must(local.Open(t.TempDir()))))
	key := ca.NewKey()
	node := must(key.Identity(must(authority.SignNode(id.New[id.Node](), key.Public())), authority.Root()))
	for name, c := range map[string]struct {
		fault  http.HandlerFunc // nil closes the server
		answer string           // of the request that meets the fault
	}{
		"gone":        {nil, "second body"},
		"hung":        {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "second body"},
		"no database": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }, "second body"},
		"leaving": {func(w http.ResponseWriter, r *http.Request) {
			if w.Header().Set(workerpb.LeavingHeader, "true"); r.URL.Path == workerpb.ReadyPath {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			fmt.Fprint(w, "last words")
		}, "last words"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var failing atomic.Bool
			var first, rest closers
			defer func() { check(first.close()); check(rest.close()) }()
			serve := func(on *closers, address, name string) string {
				listener := must(on.listen(address, ""))
				on.serve(listener, must(authority.IssueServer()).AcceptNodes(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if body, _ := io.ReadAll(r.Body); name == "first" && failing.Load() {
						c.fault(w, r)
					} else {
						fmt.Fprint(w, name, " ", string(body))
					}
				}), quiet)
				return listener.Addr().String()
			}
			// The second server is one address of a name whose other accepts, and never answers.
			mute := must(rest.listen(anyLoopback, ""))
			_, port, _ := net.SplitHostPort(mute.Addr().String())
			serve(&rest, "127.0.0.2:"+port, "second")
			all := newServers([]string{serve(&first, anyLoopback, "first"), "unknown.test:1", "servers.test:" + port}, node.DialServer(), quiet)
			defer all.close()
			all.lookup = func(_ context.Context, host string) ([]string, error) {
				return map[string][]string{"127.0.0.1": {host}, "servers.test": {"127.0.0.1", "127.0.0.2"}}[host], nil
			}
			ask := func() string {
				ctx, cancel := context.WithTimeout(t.Context(), workerpb.Lease)
				defer cancel()
				return must(transfer(ctx, all, http.MethodPut, "https://"+workerpb.ServerHost+"/", "body"))
			}
			if got := ask(); got != "first body" {
				t.Fatalf("at first: %q", got)
			}
			if failing.Store(true); c.fault == nil {
				check(first.close())
			}
			if got := ask(); got != c.answer {
				t.Errorf("got %q, want %q", got, c.answer)
			}
			eventually(t, "the second server answers", func() bool { return ask() == "second body" })
		})
	}
}

func TestServerAddressesAreChecked(t *testing.T) {
	for _, names := range [][]string{nil, {"a:1", "b"}, {":1"}, {"https://a:1"}} {
		wantError(t, fmt.Sprint(names), checkServers(names), "--server takes")
	}
}
