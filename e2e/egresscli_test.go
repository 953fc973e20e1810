package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"paddock/e2e/stack"
)

func TestEgressAndSecretCommands(t *testing.T) {
	t.Parallel()
	cluster := stack.Shared(t)
	tenant := cluster.Tenant(t)
	// paddock runs a line, which must exit with code and print each of words, and returns its standard output.
	paddock := func(line, stdin string, code int, words ...string) string {
		t.Helper()
		var stdout, stderr strings.Builder
		cmd := tenant.CLI(t, strings.Fields(line)...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
		err := cmd.Run()
		printed := strings.Join(strings.Fields(stdout.String()+" "+stderr.String()), " ")
		if cmd.ProcessState.ExitCode() != code || strings.Contains(printed, "hunter2") {
			t.Fatalf("%s: %v: %s", line, err, printed)
		}
		for _, want := range words {
			if !strings.Contains(printed, want) {
				t.Errorf("%s printed no %q: %s", line, want, printed)
			}
		}
		return stdout.String()
	}

	paddock("egress put agents -", `allow: [{host: API.test, methods: [get], inject: {Authorization: "Bearer ${secret.token}"}, env: {TOKEN: stand-in}}]`, 0)
	for _, format := range []string{"", " --json"} {
		shown := paddock("egress show agents"+format, "", 0, "api.test", "${secret.token}")
		paddock("egress put copy -", shown, 0)
		if again := paddock("egress show copy"+format, "", 0); again != shown {
			t.Errorf("put changed\n%s\nto\n%s", shown, again)
		}
	}
	paddock("egress check agents https://api.test/x", "", 0, "decision allow", "injects Authorization", "secrets token")
	paddock("egress check agents https://api.test/x --method POST", "", 1, "decision deny")
	paddock("egress deny -", "deny: [{host: '*.barred.test'}]", 0)
	paddock("egress deny -", paddock("egress deny", "", 0), 0, "*.barred.test")
	paddock("egress check open https://a.barred.test", "", 1, "decision deny")
	paddock("egress default", "", 0, "packages")
	paddock("egress default agents", "", 0)
	paddock("egress ls", "", 0, "agents yes", "open - - built in")
	paddock("egress rm agents copy", "", 1, "egress_profile_is_default")
	paddock("egress show copy", "", 1, "egress_profile_not_found")

	paddock("secret set token --host API.test --expires 1h", "hunter2\n", 0, "token tenant - 1", "api.test")
	paddock("secret import - --subject ann", "export A='hunter2'\r\nB=\r\n", 0, "A subject ann 1", "skipped B")
	paddock("secret ls", "", 0, "token tenant", "A subject")
	paddock("secret rm A", "", 1, "secret_not_found")
	paddock("secret rm A --subject ann", "", 0)

	sandbox := strings.TrimSpace(paddock("sandbox create --timeout 1h --egress-profile none", "", 0))
	paddock("sandbox show "+sandbox, "", 0, "egress profile none")
	paddock("sandbox set --egress-profile agents "+sandbox, "", 0, "egress profile agents")
	paddock("sandbox exec "+sandbox+" -- printenv TOKEN", "", 0, "stand-in")
	seedEgressLog(t, cluster, sandbox)
	paddock("egress log --since 1h --host seen.test --decision allow --sandbox "+sandbox, "", 0, "GET seen.test:443/a status=200")
	if denied := paddock("egress log --host seen.test --decision deny", "", 0); denied != "" {
		t.Errorf("the filter let through %s", denied)
	}
	draft := filepath.Join(t.TempDir(), "draft.yaml")
	if err := os.WriteFile(draft, []byte(paddock("egress suggest "+sandbox, "", 0, "seen.test")), 0o600); err != nil {
		t.Fatal(err)
	}
	paddock("egress put drafted "+draft, "", 0)
	paddock("sandbox set --egress "+draft+" "+sandbox, "", 0, "egress rules 1 to allow")

	key := strings.TrimSpace(paddock("key create --egress-profile none", "", 0))
	paddock("run --api-key "+key+" --egress-profile agents true", "", 125, "egress_profile_forbidden")
}

func TestProfilesAreUnderstoodOrExplained(t *testing.T) {
	t.Parallel()
	tenant := stack.Shared(t).Tenant(t)
	for rule, want := range map[string]struct {
		status int
		words  string
	}{
		`{"host": "API.Example.test"}`:                    {http.StatusOK, `"host":"api.example.test"`},
		`{"host": "https://example.test:8443/"}`:          {http.StatusOK, `"host":"example.test","ports":[8443]`},
		`{"host": "https://example.test/repos/acme"}`:     {http.StatusBadRequest, "allow[0].host: "},
		`{"host": "a.test", "port": 443}`:                 {http.StatusBadRequest, "allow[0].port: unknown field"},
		`{"host": "a.test", "ports": [25]}`:               {http.StatusBadRequest, "allow[0].ports[0]: the platform denies port 25"},
		`{"host": "a.test", "inject": {"A": ""}}`:         {http.StatusBadRequest, "allow[0].inject.A: is empty"},
		`{"host": "a.test", "env": {"A": "${secret.a}"}}`: {http.StatusBadRequest, "allow[0].env.A: a secret never enters a guest"},
	} {
		reply := tenant.Do(t, http.MethodPut, "/v1/egress-profiles/p", `{"allow": [`+rule+`]}`)
		if reply.Status != want.status || !strings.Contains(string(reply.Body), want.words) {
			t.Errorf("%s: got %d %s, want %+v", rule, reply.Status, reply.Body, want)
		}
	}
}

// seedEgressLog records a request that no guest has made.
func seedEgressLog(t *testing.T, cluster *stack.Cluster, sandbox string) {
	stack.Must(cluster.DB.Exec(t.Context(), `
		WITH head AS (
			INSERT INTO egress_log_heads (tenant_id, seq) SELECT tenant_id, 1 FROM sandboxes WHERE id = $1
			ON CONFLICT (tenant_id) DO UPDATE SET seq = egress_log_heads.seq + 1 RETURNING tenant_id, seq)
		INSERT INTO egress_log (tenant_id, seq, sandbox_id, id, time, kind, host, port, method, path, decision, report_only,
		                        rule, reason, profile, status, bytes_sent, bytes_received, secrets, pending, dropped)
		SELECT tenant_id, seq, $1, 'seeded', now(), 'http', 'seen.test', 443, 'GET', '/a', 'allow', false,
		       'default', '', 'open', 200, 1, 2, '{}', false, 0 FROM head`, sandbox))(t)
}
