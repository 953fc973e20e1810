package main

import (
	"context"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

func piped(t *testing.T, stdin, line string) outcome {
	return invoke(t.Context(), strings.NewReader(stdin), strings.Fields(line)...)
}

func inFolderWith(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEgressAndSecretFlagsBecomeRequests(t *testing.T) {
	inFolderWith(t, map[string]string{"rules": "allow: [{host: A.test}]", "value": "\ufeffhunter2\r\n"})
	const rules = `{"default":"deny","allow":[{"host":"a.test"}]}`
	for _, test := range []struct{ line, stdin, request string }{
		{"egress put p rules", "", "PUT /v1/egress-profiles/p " + rules},
		{"egress default open", "", `PATCH /v1/egress-settings {"default_profile":"open"}`},
		{"egress deny -", "deny: []", `PATCH /v1/egress-settings {"deny":[]}`},
		{"egress log --host *.a.test --since 2030-01-02T03:04:05+01:00", "", "GET /v1/egress-log?host=%2A.a.test&since=2030-01-02T02%3A04%3A05Z"},
		{"sandbox create --egress-profile p --egress rules", "", `POST /v1/sandboxes {"egress_profile":"p","egress":` + rules + "}"},
		{"sandbox set sb1 --egress-profile p", "", `PATCH /v1/sandboxes/sb1 {"egress_profile":"p"}`},
		{"key create --egress-profile p --egress-profile q", "", `POST /v1/api-keys {"egress_profiles":["p","q"]}`},
		{"secret set a --subject ann --host a.test --host b.test", " hunter2\n", `PUT /v1/secrets/a?subject=ann {"value":" hunter2","hosts":["a.test","b.test"]}`},
		{"secret set a --value-file value --any-host", "", `PUT /v1/secrets/a {"value":"hunter2","hosts":[]}`},
		{
			"secret set a --oauth-token-url https://a.test --oauth-client-id c --oauth-client-secret-file value", "r\n",
			`PUT /v1/secrets/a {"oauth":{"token_url":"https://a.test","client_id":"c","client_secret":"hunter2","refresh_token":"r"}}`,
		},
		{"secret import - --template base", "A=\nexport B='hunter2'", `PUT /v1/secrets/B?template=base {"value":"hunter2"}`},
		{"secret rm a --sandbox sb1", "", "DELETE /v1/secrets/a?sandbox_id=sb1"},
	} {
		t.Run(test.line, func(t *testing.T) {
			s := serveCanned(t, nil)
			if got := piped(t, test.stdin, test.line); got.Code != 0 || strings.Contains(got.Stdout+got.Stderr, "hunter2") {
				t.Errorf("got %+v", got)
			}
			s.expect(t, test.request)
		})
	}
}

func TestEgressAndSecretMistakesSendNothing(t *testing.T) {
	s := serveCanned(t, nil)
	for _, test := range []struct{ line, stdin, words string }{
		{"egress put p -", "allow: [{host: a.test, port: 1}]", "standard input: allow[0].port: unknown field"},
		{"egress put p /dev/zero", "", "more than"},
		{"egress deny -", "allow: [{host: a.test}]", `only the field "deny"`},
		{"egress log --since yesterday", "", "before now"},
		{"sandbox create --egress-profile=", "", "empty"},
		{"run --egress /dev/null true", "", "is empty"},
		{"key create --egress-profile=", "", "empty"},
		{"secret set a hunter2", "", "name alone"},
		{"secret set a=hunter2", "", "name alone"},
		{"secret set a", "\n", "empty"},
		{"secret set a", "hunter2\xff", "UTF-8"},
		{"secret set a --subject=", "hunter2", "empty"},
		{"secret set a --host=", "hunter2", "--any-host"},
		{"secret set a --oauth-client-id c", "hunter2", "--oauth-token-url"},
		{"secret import -", "A=1\nB=\"hunter2", "line 2"},
		{"secret import -", "A=1\nB=" + strings.Repeat("hunter2", 3000), "line 2"},
		{"secret import -", "A=\n", "skipped A"},
	} {
		if got := piped(t, test.stdin, test.line); got.Code == 0 || !strings.Contains(got.Stderr, test.words) || strings.Contains(got.Stderr, "hunter2") {
			t.Errorf("%s: got %+v", test.line, got)
		}
	}
	if len(s.requests) > 0 {
		t.Errorf("sent %q", s.requests)
	}
}

func TestAScopeFromTheEnvironmentIsNamed(t *testing.T) {
	serveCanned(t, nil)
	t.Setenv("PADDOCK_TEMPLATE", "base")
	if got := piped(t, "v", "secret set a"); !strings.Contains(got.Stderr, "--template is base, from PADDOCK_TEMPLATE") {
		t.Errorf("got %+v", got)
	}
	if got := piped(t, "v", "secret set a --template base"); got.Stderr != "" {
		t.Errorf("got %+v", got)
	}
}

func TestThePromptHidesASecretAndRestoresTheEcho(t *testing.T) {
	keyboard, terminal, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	defer keyboard.Close()
	fd := int(terminal.Fd())
	echoes := func() bool {
		state, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		return err == nil && state.Lflag&unix.ECHO != 0
	}
	s := serveCanned(t, nil)
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	for _, test := range []struct {
		act  func()
		code int
	}{
		{func() { _, _ = keyboard.WriteString("hunter2\n") }, 0},
		{func() { cancel(interrupted{syscall.SIGINT}) }, exitSignal + int(syscall.SIGINT)},
	} {
		done := make(chan outcome)
		go func() { done <- invoke(ctx, terminal, "secret", "set", "a") }()
		for deadline := time.Now().Add(time.Minute); echoes(); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the echo stayed on")
			}
		}
		test.act()
		if got := <-done; got.Code != test.code || !echoes() {
			t.Errorf("got %+v, and the echo is %v", got, echoes())
		}
	}
	s.expect(t, `PUT /v1/secrets/a {"value":"hunter2"}`)
}

func TestFollowingTheEgressLogResumes(t *testing.T) {
	pages := map[string]string{
		"":  `{"items":[{"host":"a\u001b.test","port":443,"kind":"http","method":"GET","path":"/x"}],"next_cursor":"1","resume_cursor":"1"}`,
		"1": `{"items":[],"resume_cursor":"5"}`,
		"5": `{"items":[{"host":"b.test","dropped":3}],"resume_cursor":"6"}`,
		"6": `{"detail":"the end","code":"c"}`,
	}
	s := serveCanned(t, map[string]string{})
	s.hook = func(route string, r *http.Request) { s.replies[route] = pages[r.URL.Query().Get("cursor")] }
	got := cli(t, "egress", "log", "--follow", "--decision", "deny")
	lines := strings.Split(got.Stdout, "\n")
	if got.Code != exitFailure || len(lines) != 3 || !strings.HasSuffix(lines[0], `GET a\x1b.test:443/x`) || !strings.HasSuffix(lines[1], "b.test dropped-before=3") {
		t.Errorf("got %+v", got)
	}
	s.expect(t, "GET /v1/egress-log?cursor=6&decision=deny")
}
