package console_test

import (
	"bytes"
	"context"
	"fmt"
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/infra/postgres/pgtest"
	"paddock/infra/roles"
	"paddock/tenants/db"
	"paddock/tenants/members"
)

const password = "correct horse battery"

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// rig is a real server, on a database of its own, with no worker.
type rig struct {
	t         *testing.T
	url       string
	db        *db.DB
	mail, log transcript
}

type transcript struct {
	mu   sync.Mutex
	text string
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text += string(p)
	return len(p), nil
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text
}

// take removes the first match of a pattern, and returns it.
func (t *transcript) take(pattern *regexp.Regexp) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := pattern.FindString(t.text)
	t.text = strings.Replace(t.text, found, "", 1)
	return found
}

func newRig(t *testing.T, adjust ...func(*roles.ServerOptions)) *rig {
	t.Helper()
	r := &rig{t: t}
	o := roles.ServerOptions{
		Data: t.TempDir(), Listen: "127.0.0.1:0", RPCListen: "127.0.0.1:0", DatabaseURL: pgtest.URL(t) + "&pool_max_conns=6",
		AuditRetention: time.Hour, EgressLogRetention: time.Hour, Log: slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	o.Console.Mail.Print = &r.mail
	for _, change := range adjust {
		change(&o)
	}
	server := must(roles.StartServer(t.Context(), o))
	r.url, r.db = "http://"+server.Address.String(), must(db.Open(t.Context(), o.DatabaseURL))
	t.Cleanup(func() {
		r.db.Close()
		if err := server.Close(); err != nil {
			t.Error(err)
		}
		for line := range strings.Lines(r.log.String()) {
			if strings.Contains(line, "code=internal") && strings.Contains(line, "level=ERROR") || strings.Contains(line, password) || strings.Contains(line, "token=") {
				t.Errorf("the server logged: %s", line)
			}
		}
	})
	return r
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sql runs a statement as the system, to move time or to set a scene.
func (r *rig) sql(statement string, args ...any) {
	r.t.Helper()
	err := r.db.AsSystem(r.t.Context(), func(tx pgx.Tx) error {
		_, err := tx.Exec(r.t.Context(), statement, args...)
		return err
	})
	if err != nil {
		r.t.Fatal(err)
	}
}

// text returns the one value that a query gives.
func (r *rig) text(query string, args ...any) (value string) {
	r.t.Helper()
	if err := r.db.System().QueryRow(r.t.Context(), query, args...).Scan(&value); err != nil {
		r.t.Fatal(err)
	}
	return value
}

// mailTo waits for a mail whose subject starts with a text, and returns it, once.
func (r *rig) mailTo(email, subject string) string {
	r.t.Helper()
	pattern := regexp.MustCompile(`Mail to ` + regexp.QuoteMeta(email+": "+subject) + `.*\n\n(    .*\n)+`)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if found := r.mail.take(pattern); found != "" {
			return found
		}
	}
	r.t.Fatalf("no mail %q came to %s, only:\n%s", subject, email, &r.mail)
	return ""
}

var mailedLink = regexp.MustCompile(`/console/\w+\?token=\w+`)

func (r *rig) linkTo(email, subject string) string {
	r.t.Helper()
	return mailedLink.FindString(r.mailTo(email, subject))
}

// visitor is one browser, without scripts. It follows no redirect.
type visitor struct {
	*rig
	client *http.Client
	header http.Header
	email  string
	team   string // the path of the team that it made or joined last
}

func (r *rig) visitor() *visitor {
	return &visitor{rig: r, header: http.Header{}, client: &http.Client{
		Jar: must(cookiejar.New(nil)), Transport: &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (r *rig) signUp(email, team string) *visitor {
	r.t.Helper()
	v := r.visitor()
	v.post("/console/sign-up", "email", email).says(200, "Check your mail")
	v.email, v.team = email, v.post(r.linkTo(email, "Confirm"), "name", email, "password", password, "team", team).leads("/console/t/")
	return v
}

func (r *rig) signIn(email string) *visitor {
	r.t.Helper()
	v := r.visitor()
	v.email = email
	v.post("/console/sign-in", "email", email, "password", password).leads("/console")
	return v
}

// invite returns a new person who has joined the visitor's team.
func (v *visitor) invite(email string, role members.Role) *visitor {
	v.t.Helper()
	v.post(v.team+"/invitations", "email", email, "role", string(role)).leads(v.team + "/members")
	joined := v.visitor()
	joined.email, joined.team = email, joined.post(v.linkTo(email, "You are invited"), "name", email, "password", password).leads(v.team)
	return joined
}

func (v *visitor) teamID() string { return strings.TrimPrefix(v.team, "/console/t/") }

// memberPath returns the address under which the team's admins act on the visitor.
func (v *visitor) memberPath() string {
	return v.team + "/members/" + v.text("SELECT id FROM members WHERE tenant_id = $1 AND email = $2 AND removed_at IS NULL", v.teamID(), v.email)
}

var keySecret = regexp.MustCompile(`pdk_[0-9a-f]{40}`)

func (v *visitor) newKey(kind, scope string) string {
	v.t.Helper()
	return keySecret.FindString(v.post(v.team+"/keys", "name", kind+" key", "kind", kind, "scope", scope, "scope", "sandboxes:read").says(200, "Copy the key").body)
}

// useKey lists sandboxes through the API.
func (r *rig) useKey(secret string) reply {
	v := r.visitor()
	v.header.Set("Authorization", "Bearer "+secret)
	return v.get("/v1/sandboxes")
}

type reply struct {
	t      *testing.T
	asked  string
	status int
	header http.Header
	body   string
}

func (v *visitor) get(path string) reply { return v.do(http.MethodGet, path) }

func (v *visitor) post(path string, pairs ...string) reply {
	return v.do(http.MethodPost, path, pairs...)
}

// do sends a form, given as pairs of a name and a value.
func (v *visitor) do(method, path string, pairs ...string) reply {
	form := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		form.Add(pairs[i], pairs[i+1])
	}
	ctx, cancel := context.WithTimeout(v.t.Context(), time.Minute)
	defer cancel()
	request := must(http.NewRequestWithContext(ctx, method, v.url+strings.TrimPrefix(path, v.url), bytes.NewBufferString(form.Encode())))
	request.Header = v.header.Clone()
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := v.client.Do(request)
	if err != nil {
		v.t.Fatal(err)
	}
	defer response.Body.Close()
	return reply{v.t, method + " " + path, response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

var markup = regexp.MustCompile(`<[^>]*>`)

// text returns the words of the page's main part, or all of a reply that has none.
func (r reply) text() string {
	main := r.body[max(0, strings.Index(r.body, "<main")):]
	return html.UnescapeString(strings.Join(strings.Fields(markup.ReplaceAllString(main, " ")), " "))
}

func (r reply) String() string {
	return fmt.Sprintf("%s gave %d %s %.1500s", r.asked, r.status, r.header.Get("Location"), r.text())
}

func (r reply) says(status int, texts ...string) reply {
	r.t.Helper()
	ok := r.status == status
	for _, text := range texts {
		ok = ok && strings.Contains(r.text(), text)
	}
	if !ok {
		r.t.Fatalf("want %d %q, but %s", status, texts, r)
	}
	return r
}

func (r reply) lacks(text string) reply {
	r.t.Helper()
	if strings.Contains(r.body, text) {
		r.t.Fatalf("%q is in the page: %s", text, r)
	}
	return r
}

// leads returns where a redirect goes, which must start with a text.
func (r reply) leads(start string) string {
	r.t.Helper()
	if r.status != http.StatusSeeOther || !strings.HasPrefix(r.header.Get("Location"), start) {
		r.t.Fatalf("want a redirect to %s, but %s", start, r)
	}
	return r.header.Get("Location")
}
