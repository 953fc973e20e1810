package envd

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"paddock/fleet"
	"paddock/fleet/access"
	"paddock/fleet/previews"
	"paddock/infra/postgres/pgtest"
	"paddock/secrets"
	"paddock/secrets/signer"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/directory"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/idempotency"
	"paddock/tenants/keys"
	"paddock/tenants/quota"
	"paddock/tenants/standing"
	"paddock/vm/guest/guesttest"
	"paddock/vm/guestclient"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

const (
	domain = "sandboxes.test"
	// passedOn is the status of the handler behind the front.
	passedOn = http.StatusTeapot
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is the front with a real database and a real agent, which runs on the host in place of a VM.
type rig struct {
	*guesttest.Host
	config  Config
	db      *db.DB
	keys    *keys.Service
	fleet   *oneAgent
	url     string
	caller  tenants.Caller
	sandbox id.Sandbox
	token   string
}

func newRig(t *testing.T, adjust ...func(*Config)) *rig {
	database := pgtest.New(t)
	log := audit.New(database)
	r := &rig{Host: guesttest.StartOnHost(t), db: database}
	r.keys = keys.New(database, log, must(cipher.NewGCM(must(aes.NewCipher(make([]byte, 32))))))
	r.fleet = &oneAgent{state: fleet.Running}
	r.fleet.agent = guestclient.New(func(ctx context.Context) (net.Conn, error) { return r.fleet.dial(ctx, r.Address) })
	t.Cleanup(r.fleet.agent.Close)
	sign, live := signer.New(secrets.Key{1}), &standing.Checker{Key: r.keys.Live}
	r.config = Config{
		Access: access.New(database, log, r.fleet), Signer: sign, Standing: live, Admit: quota.New(database, log).AdmitRequest,
		Previews: previews.New(previews.Config{DB: database, Audit: log, Signer: sign, Standing: live, Domain: previews.Domain{Name: domain}}),
		Log:      slog.New(slog.DiscardHandler),
	}
	for _, change := range adjust {
		change(&r.config)
	}
	server := httptest.NewServer(New(r.config, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(passedOn) })))
	t.Cleanup(server.Close)
	r.url = server.URL
	r.caller, r.sandbox = r.newTenant("acme")
	r.token = AccessToken(sign, r.caller, r.sandbox)
	return r
}

func (r *rig) newTenant(name string) (tenants.Caller, id.Sandbox) {
	tenant, key, err := directory.New(r.db).Create(r.Ctx, name, "")
	r.Must(err)
	sandbox := id.New[id.Sandbox]()
	r.Must(r.db.InTenant(r.Ctx, db.Scope{Tenant: tenant.ID}, func(tx pgx.Tx) error {
		_, err := tx.Exec(r.Ctx, `INSERT INTO sandboxes (id, tenant_id, state, seq, template, vcpus, memory_mib, disk_mib, env, labels,
			reserved_memory_mib, reserved_disk_mib, generation, timing, schedule, end_reason, created_at)
			VALUES ($1, $2, 'running', 1, 'base', 1, 512, 1024, '{}', '{}', 0, 0, 0, '{}', '{}', '', now())`, sandbox, tenant.ID)
		return err
	}))
	return must(r.keys.Authenticate(r.Ctx, key.Secret.Reveal())), sandbox
}

func (r *rig) newKey(spec keys.Spec) tenants.Caller {
	spec.Name = "another"
	return must(r.keys.Authenticate(r.Ctx, must(r.keys.Create(r.Ctx, r.caller, spec, idempotency.Key{})).Secret.Reveal()))
}

// oneAgent is a fleet in which every sandbox has the same agent and state.
type oneAgent struct {
	agent *guestclient.Client

	mu      sync.Mutex
	state   fleet.State
	conns   []net.Conn
	actions []string // what would be audited
}

func (o *oneAgent) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil {
		o.conns = append(o.conns, conn)
	}
	return conn, err
}

// become changes the state, and cuts every connection to the agent.
func (o *oneAgent) become(state fleet.State) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, conn := range o.conns {
		conn.Close()
	}
	o.state, o.conns = state, nil
}

func (o *oneAgent) audited() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Join(o.actions, " ")
}

func (o *oneAgent) Reach(_ context.Context, _ tenants.Caller, _ id.Sandbox, action string) (fleet.Guest, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.state != fleet.Running {
		return fleet.Guest{}, fault.New(fault.Conflict, "sandbox_"+string(o.state), "not running")
	}
	if action != "" {
		o.actions = append(o.actions, action)
	}
	return fleet.Guest{Agent: o.agent}, nil
}

func (o *oneAgent) Peek(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox) (*guestclient.Client, error) {
	guest, _ := o.Reach(ctx, caller, sandbox, "")
	return guest.Agent, nil
}

func (o *oneAgent) Sandbox(context.Context, tenants.Caller, id.Sandbox) (fleet.Sandbox, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return fleet.Sandbox{State: o.state}, nil
}

var client = &http.Client{Transport: &http.Transport{DisableCompression: true}}

// open sends a request with the rig's token. Headers are pairs, and an empty value removes one.
func (r *rig) open(method, path string, body io.Reader, headers ...string) *http.Response {
	r.T.Helper()
	request := must(http.NewRequestWithContext(r.Ctx, method, r.url+path, body))
	request.Header.Set(accessHeader, r.token)
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Set(headers[i], headers[i+1]); headers[i+1] == "" {
			request.Header.Del(headers[i])
		}
	}
	request.Host = request.Header.Get("Host")
	reply, err := client.Do(request)
	r.Must(err)
	return reply
}

type result struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

func (r *rig) send(method, path, body string, headers ...string) result {
	r.T.Helper()
	reply := r.open(method, path, strings.NewReader(body), headers...)
	defer reply.Body.Close()
	return result{r.T, reply.StatusCode, reply.Header, strings.ReplaceAll(string(must(io.ReadAll(reply.Body))), r.Home, "~")}
}

// is checks the status, and that the body holds each piece.
func (r result) is(status int, pieces ...string) result {
	r.t.Helper()
	if r.status != status {
		r.t.Errorf("got %d %.300s, want %d", r.status, r.body, status)
	}
	for _, piece := range pieces {
		if !strings.Contains(r.body, piece) {
			r.t.Errorf("%.600s lacks %s", r.body, piece)
		}
	}
	return r
}

func (r *rig) call(path, message string, headers ...string) result {
	r.T.Helper()
	return r.send(http.MethodPost, path, message, append([]string{"Content-Type", "application/json"}, headers...)...)
}

func frames(messages ...string) (framed []byte) {
	for _, message := range messages {
		framed = append(binary.BigEndian.AppendUint32(append(framed, 0), uint32(len(message))), message...)
	}
	return framed
}

// stream is the reply of a streaming call, read as an SDK reads it.
type stream struct {
	*rig
	body io.ReadCloser
}

func (r *rig) stream(path, message string, headers ...string) stream {
	r.T.Helper()
	reply := r.open(http.MethodPost, path, bytes.NewReader(frames(message)), append([]string{"Content-Type", "application/connect+json"}, headers...)...)
	r.T.Cleanup(func() { reply.Body.Close() })
	if reply.StatusCode != http.StatusOK {
		r.T.Fatalf("%s: %d %s", path, reply.StatusCode, must(io.ReadAll(reply.Body)))
	}
	return stream{r, reply.Body}
}

func (s stream) next() (message string, closing bool) {
	s.T.Helper()
	var head [5]byte
	_, err := io.ReadFull(s.body, head[:])
	s.Must(err)
	body := make([]byte, binary.BigEndian.Uint32(head[1:]))
	_, err = io.ReadFull(s.body, body)
	s.Must(err)
	return string(body), head[0] == 2
}

// until reads up to a message that holds a piece, and returns it.
func (s stream) until(piece string) string {
	s.T.Helper()
	for {
		message, closing := s.next()
		if strings.Contains(message, piece) {
			return message
		} else if closing {
			s.T.Fatalf("the stream closed with %s, and without %s", message, piece)
		}
	}
}

// run is a process's stream.
type run struct {
	stream
	pid      string // as a request's field
	pieces   []string
	stderr   string
	terminal bool
	last     string // the end event, and then the closing frame
}

func startOf(script, more string) string {
	return fmt.Sprintf(`{"process": {"cmd": "/bin/bash", "args": ["-c", %s]}%s}`, must(json.Marshal(script)), more)
}

func (r *rig) run(method, message string, headers ...string) *run {
	r.T.Helper()
	s := r.stream(processService+method, message, headers...)
	first, _ := s.next()
	var pid int
	if _, err := fmt.Sscanf(first, `{"event":{"start":{"pid":%d}}}`, &pid); err != nil {
		r.T.Fatalf("the first message is %s", first)
	}
	return &run{stream: s, pid: fmt.Sprintf(`"process": {"pid": %d}`, pid)}
}

func (p *run) stdout() string { return strings.Join(p.pieces, "") }

func (p *run) step() (more bool) {
	p.T.Helper()
	text, closing := p.next()
	var message struct {
		Event struct {
			Data map[string][]byte
			End  json.RawMessage
		}
	}
	p.Must(json.Unmarshal([]byte(text), &message))
	data := message.Event.Data
	if piece := string(data["stdout"]) + string(data["pty"]); piece != "" {
		p.pieces, p.terminal = append(p.pieces, piece), data["pty"] != nil
	}
	p.stderr += string(data["stderr"])
	if p.last += string(message.Event.End); closing {
		p.last += text
	}
	return !closing
}

func (p *run) prints(text string) *run {
	p.T.Helper()
	for !strings.Contains(p.stdout(), text) {
		if !p.step() {
			p.T.Fatalf("the process printed %q and not %q, then %s", p.stdout(), text, p.last)
		}
	}
	return p
}

func (p *run) ends(piece string) *run {
	p.T.Helper()
	for more := true; more; {
		more = p.step()
	}
	if !strings.Contains(p.last, piece) {
		p.T.Errorf("the process ended with %s, want %s; stderr: %s", p.last, piece, p.stderr)
	}
	return p
}
