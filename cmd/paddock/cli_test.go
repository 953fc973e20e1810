package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// cannedServer answers by "METHOD /path", and records each request with its query and body.
type cannedServer struct {
	replies  map[string]string
	hook     func(route string, r *http.Request)
	mu       sync.Mutex
	requests []string
}

const (
	doneOperation = `{"id":"op1","state":"succeeded","sandbox_id":"sb1","result":{"sandbox_ids":["sb2","sb3"],"checkpoint_id":"cp1"}}`
	eventsRoute   = "GET /v1/sandboxes/sb1/processes/pr1/events"
)

func serveCanned(t *testing.T, replies map[string]string) *cannedServer {
	s := &cannedServer{replies: replies}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	t.Setenv("PADDOCK_URL", server.URL)
	t.Setenv("PADDOCK_API_KEY", "pdk_test")
	return s
}

func (s *cannedServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	s.requests = append(s.requests, strings.TrimSpace(r.Method+" "+r.RequestURI+" "+string(body)))
	s.mu.Unlock()
	route := r.Method + " " + r.URL.Path
	if s.hook != nil {
		s.hook(route, r)
	}
	reply, found := s.replies[route]
	switch {
	case strings.HasPrefix(reply, `{"detail"`):
		w.WriteHeader(http.StatusNotFound)
	case !found && strings.HasSuffix(route, "/processes"):
		reply = `{"id":"pr1"}`
	case !found:
		reply = doneOperation
	}
	fmt.Fprint(w, reply)
}

func (s *cannedServer) expect(t *testing.T, request string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.requests, request) {
		t.Errorf("no request %s among:\n%s", request, strings.Join(s.requests, "\n"))
	}
}

type outcome struct {
	Code           int
	Stdout, Stderr string
}

func invoke(ctx context.Context, stdin io.Reader, args ...string) outcome {
	var out, errOut strings.Builder
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(&out)
	root.SetErr(&errOut)
	return outcome{execute(ctx, root), out.String(), errOut.String()}
}

func cli(t *testing.T, args ...string) outcome {
	return invoke(t.Context(), strings.NewReader(""), args...)
}

func exitEvent(code int, reason string) string {
	return fmt.Sprintf("event: exit\ndata: {\"exit_code\":%d,\"reason\":%q}\n\n", code, reason)
}

func TestFlagsBecomeRequests(t *testing.T) {
	for line, want := range map[string]struct{ request, stdout string }{
		"sandbox create": {"POST /v1/sandboxes {}", "sb1\n"},
		"sandbox create --vcpus 2 -e A=1,2 --timeout 10m --idle-timeout 0 --auto-wake --retention 1d": {
			`POST /v1/sandboxes {"vcpus":2,"env":{"A":"1,2"},"timeout_seconds":600,"idle_timeout_seconds":0,"auto_wake":true,"retention_seconds":86400}`, "sb1\n",
		},
		"sandbox fork sb1 --count 2":                     {`POST /v1/sandboxes/sb1/fork {"count":2}`, "sb2\nsb3\n"},
		"sandbox checkpoint sb1 --name n":                {`POST /v1/sandboxes/sb1/checkpoints {"name":"n"}`, "cp1\n"},
		"sandbox rollback sb1 clean":                     {`POST /v1/sandboxes/sb1/rollback {"checkpoint_id":"cp9"}`, ""},
		"sandbox set sb1 --wake-at never":                {`PATCH /v1/sandboxes/sb1 {"wake_at":null}`, "id "},
		"sandbox set sb1 -l c=3 --remove-label a":        {`PATCH /v1/sandboxes/sb1 {"labels":{"b":"2","c":"3"}}`, "id "},
		"sandbox exec sb1 -u root --timeout 5 -- ls -l":  {`POST /v1/sandboxes/sb1/processes {"argv":["ls","-l"],"user":"root","open_stdin":true,"timeout_seconds":5}`, ""},
		"sandbox cp - sb1:a:b":                           {"PUT /v1/sandboxes/sb1/files?path=a%3Ab", ""},
		"sandbox cp sb1:f -":                             {"GET /v1/sandboxes/sb1/files?path=f", "\x1b\xff"},
		"run --lease 90 ls --json":                       {`POST /v1/sandboxes {"timeout_seconds":90}`, ""},
		"key create --scope a,b --scope c --subject ann": {`POST /v1/api-keys {"scopes":["a","b","c"],"subject":"ann"}`, "pdk_new\n"},
		"audit --after 3 --limit 1 --json":               {"GET /v1/audit?after=3", `"next_cursor": "4"`},
		"audit export --json":                            {"GET /v1/audit/export?format=jsonl", "{"},
	} {
		t.Run(line, func(t *testing.T) {
			s := serveCanned(t, map[string]string{
				"GET /v1/sandboxes/sb1":             `{"labels":{"a":"1","b":"2"}}`,
				"GET /v1/sandboxes/sb1/checkpoints": `{"items":[{"id":"cp9","name":"clean"}]}`,
				"GET /v1/sandboxes/sb1/files":       "\x1b\xff",
				"GET /v1/audit":                     `{"items":[{"seq":4},{"seq":5}]}`,
				"POST /v1/api-keys":                 `{"id":"ky1","key":"pdk_new"}`,
				eventsRoute:                         exitEvent(0, "exited"),
			})
			if got := cli(t, strings.Fields(line)...); got.Code != 0 || !strings.Contains(got.Stdout, want.stdout) {
				t.Errorf("got %+v", got)
			}
			s.expect(t, want.request)
		})
	}
}

func TestFlagsReadTheEnvironment(t *testing.T) {
	s := serveCanned(t, nil)
	t.Setenv("PADDOCK_LABEL", "a=1,b=2")
	t.Setenv("PADDOCK_MEMORY_MIB", "1024")
	t.Setenv("PADDOCK_TEMPLATE", "overridden")
	cli(t, "sandbox", "create", "--template", "t")
	s.expect(t, `POST /v1/sandboxes {"template":"t","memory_mib":1024,"labels":{"a":"1","b":"2"}}`)
	t.Setenv("PADDOCK_TIMEOUT", "soon")
	if got := cli(t, "sandbox", "create"); got.Code != exitUsage || !strings.Contains(got.Stderr, "PADDOCK_TIMEOUT") {
		t.Errorf("got %+v", got)
	}
}

func TestMistakesSendNothing(t *testing.T) {
	s := serveCanned(t, nil)
	for _, line := range []string{
		"sandbx", "sandbox nope", "audit nope", "run", "sandbox exec sb1", "sandbox set sb1", "sandbox rm", "sandbox ls --nope",
		"sandbox create --timeout 1.5s", "sandbox create --timeout -1", "sandbox create --timeout 99999999999999d",
		"sandbox create --label x", "sandbox cp a b", "sandbox cp sb1:a sb2:b", "sandbox cp - sb1:dir/",
		"key create --expires tomorrow", "key create --subject=", "key create --scope=", "audit --limit 0",
	} {
		if got := cli(t, strings.Fields(line)...); got.Code != exitUsage || got.Stdout != "" || !strings.Contains(got.Stderr, "--help") {
			t.Errorf("%s: got %+v", line, got)
		}
	}
	if len(s.requests) > 0 {
		t.Errorf("sent %q", s.requests)
	}
}

func TestServerTextIsEscaped(t *testing.T) {
	serveCanned(t, map[string]string{
		"GET /v1/sandboxes":        `{"items":[{"id":"sb1","labels":{"k":"é\u001b[2J\n\t\u009b\u202e"}}]}`,
		"DELETE /v1/sandboxes/bad": `{"detail":"no\u001b[2J\nsuch","code":"c"}`,
	})
	if got := cli(t, "sandbox", "ls"); !strings.HasSuffix(got.Stdout, `k=é\x1b[2J\n\t\u009b\u202e`+"\n") {
		t.Errorf("got %+v", got)
	}
	want := outcome{exitFailure, "{\n  \"items\": [\n    \"sb1\"\n  ],\n  \"next_cursor\": null\n}\n", `paddock: bad: no\x1b[2J\nsuch (c)` + "\n"}
	if diff := cmp.Diff(want, cli(t, "sandbox", "rm", "--json", "bad", "sb1")); diff != "" {
		t.Error(diff)
	}
}

func TestRunPassesOnBytesAndTheExit(t *testing.T) {
	for name, test := range map[string]struct {
		replies map[string]string
		want    outcome // Stderr is a part
	}{
		"bytes":          {map[string]string{eventsRoute: "event: stdout\ndata: {\"data\":\"/wAb\"}\n\n" + exitEvent(3, "exited")}, outcome{3, "\xff\x00\x1b", ""}},
		"gap":            {map[string]string{eventsRoute: "event: gap\ndata: {\"bytes\":12}\n\n" + exitEvent(0, "exited")}, outcome{0, "", "12 bytes of output were dropped"}},
		"memory":         {map[string]string{eventsRoute: exitEvent(137, "out_of_memory")}, outcome{137, "", "ran out of memory"}},
		"no program":     {map[string]string{"POST /v1/sandboxes/sb1/processes": `{"detail":"no a","code":"no_such_program"}`}, outcome{127, "", "no a"}},
		"a wild code":    {map[string]string{eventsRoute: exitEvent(256, "exited")}, outcome{255, "", ""}},
		"our own fault":  {map[string]string{eventsRoute: `{"detail":"gone","code":"c"}`}, outcome{exitNotRun, "", "gone (c)"}},
		"a failed clean": {map[string]string{eventsRoute: exitEvent(3, "exited"), "DELETE /v1/sandboxes/sb1": `{"detail":"x","code":"c"}`}, outcome{3, "", "sb1 may still be running"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := serveCanned(t, test.replies)
			got := cli(t, "run", "--", "a | b")
			if got.Code != test.want.Code || got.Stdout != test.want.Stdout || !strings.Contains(got.Stderr, test.want.Stderr) {
				t.Errorf("got %+v", got)
			}
			s.expect(t, `POST /v1/sandboxes/sb1/processes {"command":"a | b","open_stdin":true}`)
			s.expect(t, "DELETE /v1/sandboxes/sb1")
		})
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestRunDeletesWhenItsOutputIsClosedOrStallsUnderASignal(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGPIPE, syscall.SIGINT} {
		s := serveCanned(t, map[string]string{eventsRoute: "event: stdout\ndata: {\"data\":\"eQ==\"}\n\n"})
		ctx, cancel := context.WithCancelCause(t.Context())
		root := newRoot()
		root.SetArgs([]string{"run", "yes"})
		root.SetIn(strings.NewReader(""))
		root.SetOut(writerFunc(func([]byte) (int, error) {
			if signal == syscall.SIGINT {
				cancel(interrupted{signal})
				<-t.Context().Done()
			}
			return 0, syscall.EPIPE
		}))
		if code := execute(ctx, root); code != exitSignal+int(signal) {
			t.Errorf("%v: exit code %d", signal, code)
		}
		cancel(nil)
		s.expect(t, "DELETE /v1/sandboxes/sb1")
	}
}

func TestFindingTheServer(t *testing.T) {
	dir := t.TempDir()
	devEnv := filepath.Join(dir, "env")
	if err := os.WriteFile(devEnv, []byte("# dev\nexport PADDOCK_URL=http://dev\nexport PADDOCK_API_KEY='pdk_dev'\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		given, want  connection
		file, advice string
	}{
		{file: devEnv, want: connection{"http://dev", "pdk_dev"}},
		{file: devEnv, given: connection{apiKey: "k"}, want: connection{defaultURL, "k"}},
		{file: devEnv, given: connection{url: "http://other"}, advice: "set PADDOCK_API_KEY"},
		{file: devEnv + ".absent", advice: "make dev"},
		{file: dir, advice: "sudo cat"},
	} {
		got, err := test.given.resolve(test.file)
		if test.advice == "" && (err != nil || got != test.want) || test.advice != "" && !strings.Contains(fmt.Sprint(err), test.advice) {
			t.Errorf("%+v: got %v, %v", test, got, err)
		}
	}
}

func TestNoServer(t *testing.T) {
	server := httptest.NewServer(nil)
	server.Close()
	got := cli(t, "sandbox", "ls", "--url", server.URL, "--api-key", "k")
	if got.Code != exitFailure || !strings.Contains(got.Stderr, server.URL) || !strings.Contains(got.Stderr, "make dev") {
		t.Errorf("got %+v", got)
	}
}
