package e2e

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"paddock/api/preview"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

// The ports of testdata/previews/site.
const (
	sitePort, siteIPv6Port, siteAnyPort, sitePlainPort = 3000, 3001, 3002, 3003
	siteClosedPort                                     = 3004
)

// siteLab is one sandbox that runs that program, and a visitor for whom every name is the server.
type siteLab struct {
	*stack.Tenant
	sandbox, databaseURL string
	visitor              *http.Client
}

func TestWaysIntoASandbox(t *testing.T) {
	t.Parallel()
	lab := newSiteLab(t, stack.Shared(t))
	t.Run("any address", lab.testAddresses)
	t.Run("private", lab.testPrivate)
	t.Run("public", lab.testPublic)
	t.Run("streams", lab.testStreams)
	t.Run("ending", lab.testEnding)
	t.Run("in a browser", lab.testBrowser)
	t.Run("no credential reaches the guest", lab.testScrubbing)
	t.Run("forward", lab.testForward)
	t.Run("terminal", lab.testTerminal)
	t.Run("shell", lab.testShell)
	t.Run("folders", lab.testFolders)
	t.Run("asleep and gone", lab.testSleep)
}

func newSiteLab(t *testing.T, cluster *stack.Cluster) *siteLab {
	owner := cluster.Tenant(t)
	program := filepath.Join(t.TempDir(), "site")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./testdata/previews/site")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	wantCommand(t, build, 0, "")
	transport := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(owner.URL, "http://"))
	}}
	t.Cleanup(transport.CloseIdleConnections)
	lab := &siteLab{Tenant: owner, databaseURL: cluster.DatabaseURL, sandbox: owner.NewSandbox(t, wire.CreateSandbox{}), visitor: &http.Client{
		Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	stack.Must(lab.Files(lab.sandbox, "").Upload(t.Context(), program, "site"))(t)
	site := stack.Must(lab.Start(t.Context(), lab.sandbox, wire.StartProcess{Argv: []string{"./site"}}))(t)
	openEventFeed(t, lab.Client, lab.sandbox, site.ID).until("listening")
	return lab
}

func (l *siteLab) address(port int, path string) string {
	return fmt.Sprintf("http://%d-%s.%s%s", port, l.sandbox, stack.SandboxDomain, path)
}

func (l *siteLab) link(t *testing.T, create wire.CreatePreview) wire.Preview {
	t.Helper()
	return stack.Must(l.CreatePreview(t.Context(), l.sandbox, create))(t)
}

// linkTo is a link with another path.
func linkTo(p wire.Preview, path string) string { return strings.Replace(p.URL, "/?", path+"?", 1) }

// open makes a request, whose reply is closed after the test. headers are names and values in turn.
func (l *siteLab) open(t *testing.T, method, address string, body io.Reader, headers ...string) (int, http.Header, io.Reader) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), stack.Patience)
	t.Cleanup(cancel)
	request := stack.Must(http.NewRequestWithContext(ctx, method, address, body))(t)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	response, err := l.visitor.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { response.Body.Close() })
	return response.StatusCode, response.Header, response.Body
}

func (l *siteLab) want(t *testing.T, address string, status int, words string, headers ...string) stack.Reply {
	t.Helper()
	got, header, body := l.open(t, http.MethodGet, address, nil, headers...)
	reply := stack.Reply{Status: got, Header: header, Body: stack.Must(io.ReadAll(body))(t)}
	if got != status || !bytes.Contains(reply.Body, []byte(words)) {
		t.Errorf("%.70s with %.60q gave %d %.500s, want %d with %q", address, headers, got, reply.Body, status, words)
	}
	return reply
}

func (l *siteLab) testAddresses(t *testing.T) {
	for _, port := range []int{sitePort, siteIPv6Port, siteAnyPort} {
		l.want(t, l.link(t, wire.CreatePreview{Port: port}).URL, http.StatusOK, fmt.Sprintf("GET / HTTP/1.1\r\nHost: %d-%s.", port, l.sandbox))
	}
	l.want(t, l.link(t, wire.CreatePreview{Port: siteClosedPort}).URL, http.StatusBadGateway, "port is not open")
	l.want(t, l.link(t, wire.CreatePreview{Port: sitePlainPort}).URL, http.StatusBadGateway, "did not answer in HTTP")
	l.want(t, l.link(t, wire.CreatePreview{Port: siteAnyPort, RewriteHost: true}).URL, http.StatusOK, "Host: localhost:3002")
	link := l.link(t, wire.CreatePreview{Port: sitePort})
	for _, path := range []string{"/console", "/v1/sandboxes", "/healthz", "/files", "/sandboxes", "/a%2Fb"} {
		l.want(t, linkTo(link, path)+"&x=%zz;y", http.StatusOK, "GET "+path+"?x=%zz;y HTTP/1.1")
	}
	for _, port := range []int{1022, 49983, 49999} {
		_, err := l.CreatePreview(t.Context(), l.sandbox, wire.CreatePreview{Port: port, Public: true})
		expectCode(t, err, "invalid_request")
	}
}

func (l *siteLab) testPrivate(t *testing.T) {
	link, bare := l.link(t, wire.CreatePreview{Port: sitePort}), l.address(sitePort, "/")
	if left := time.Until(*link.ExpiresAt); left < 23*time.Hour || left > 25*time.Hour {
		t.Errorf("the link lasts %s", left)
	}
	l.want(t, bare, http.StatusUnauthorized, "private")
	l.want(t, l.address(4321, "/"), http.StatusUnauthorized, "private")
	l.want(t, bare, http.StatusUnauthorized, "private", "Authorization", "Bearer "+l.APIKey)
	l.want(t, bare, http.StatusOK, "GET /", preview.TokenHeader, link.Token)
	l.want(t, bare, http.StatusOK, "GET /", "Authorization", "Bearer "+link.Token)
	l.want(t, link.URL+"x", http.StatusUnauthorized, "invalid_token")
	l.want(t, l.address(siteIPv6Port, "/"), http.StatusUnauthorized, "wrong_token", preview.TokenHeader, link.Token)
	wantProblemReply(t, "a link's token on the API", l.As(link.Token).Do(t, http.MethodGet, "/v1/sandboxes", ""), http.StatusUnauthorized, "")

	moved := l.want(t, linkTo(link, "//elsewhere.test/")+"&a=1", http.StatusFound, "", "Sec-Fetch-Mode", "navigate")
	if got := moved.Header.Get("Location"); got != l.address(sitePort, "//elsewhere.test/?a=1") {
		t.Errorf("a browser is sent on to %s", got)
	}
	cookie := stack.Must(http.ParseSetCookie(moved.Header.Get("Set-Cookie")))(t)
	if !cookie.HttpOnly || cookie.Domain != "" {
		t.Errorf("the cookie is %s", cookie)
	}
	pair := cookie.Name + "=" + cookie.Value
	l.want(t, bare, http.StatusOK, "GET /", "Cookie", cookie.Name+"=tossed; "+pair)
	l.want(t, bare, http.StatusForbidden, "cross_origin", "Cookie", pair, "Origin", "http://80-neighbour."+stack.SandboxDomain)
}

func (l *siteLab) testPublic(t *testing.T) {
	bare := l.address(siteAnyPort, "/")
	if got := wantCommand(t, l.CLI(t, "sandbox", "preview", l.sandbox, "3002", "--public"), 0, ""); got != bare {
		t.Errorf("a public address is %s", got)
	}
	l.want(t, bare, http.StatusOK, "Authorization: Bearer the-app's", "Authorization", "Bearer the-app's")
	l.want(t, l.address(sitePort, "/"), http.StatusUnauthorized, "private")
	wantCommand(t, l.CLI(t, "sandbox", "preview", l.sandbox), 0, "3002  public")
	link := wantCommand(t, l.CLI(t, "sandbox", "preview", l.sandbox, "3002"), 0, "")
	l.want(t, bare, http.StatusUnauthorized, "private")
	l.want(t, link, http.StatusOK, "GET /")
	wantCommand(t, l.CLI(t, "sandbox", "preview", l.sandbox, "3002", "--revoke"), 0, "")
	l.link(t, wire.CreatePreview{Port: siteAnyPort})
	l.want(t, link, http.StatusUnauthorized, "withdrawn")

	brief := l.link(t, wire.CreatePreview{Port: sitePort, ExpiresSeconds: 1})
	time.Sleep(time.Until(*l.link(t, wire.CreatePreview{Port: siteAnyPort, Public: true, ExpiresSeconds: 1}).ExpiresAt))
	l.want(t, brief.URL, http.StatusUnauthorized, "token_expired")
	l.want(t, bare, http.StatusUnauthorized, "private")
}

// noise returns random bytes and their hash, as the site spells it.
func noise(size int) ([]byte, string) {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data, fmt.Sprintf("%x", sha256.Sum256(data))
}

func (l *siteLab) echoSocket(t *testing.T, link wire.Preview) *websocket.Conn {
	t.Helper()
	socket, _, err := websocket.Dial(t.Context(), linkTo(link, "/socket"), &websocket.DialOptions{HTTPClient: l.visitor}) //nolint:bodyclose // Dial does
	expectNoError(t, err)
	t.Cleanup(func() { _ = socket.CloseNow() })
	expectNoError(t, socket.Write(t.Context(), websocket.MessageText, []byte("ping")))
	if _, data, err := socket.Read(t.Context()); string(data) != "ping" {
		t.Fatalf("the echo is %q, %v", data, err)
	}
	return socket
}

func (l *siteLab) testStreams(t *testing.T) {
	link := l.link(t, wire.CreatePreview{Port: siteIPv6Port})
	l.echoSocket(t, link)
	_, _, stream := l.open(t, http.MethodGet, linkTo(link, "/stream"), nil)
	for lines, i := bufio.NewReader(stream), 0; i < 3; i++ {
		stack.Must(lines.ReadString('\n'))(t)
		l.want(t, linkTo(link, "/release"), http.StatusOK, "")
	}
	data, sum := noise(4 << 20)
	_, _, reply := l.open(t, http.MethodPost, linkTo(link, "/hash"), io.MultiReader(bytes.NewReader(data)))
	if got := stack.Must(io.ReadAll(reply))(t); string(got) != sum {
		t.Errorf("an upload's hash is %s, want %s", got, sum)
	}
}

// testEnding has what is open end with the right to open it.
func (l *siteLab) testEnding(t *testing.T) {
	as, key := l.WithKey(t, wire.CreateKey{})
	ofKey, withdrawn := stack.Must(as.CreatePreview(t.Context(), l.sandbox, wire.CreatePreview{Port: sitePort}))(t), l.link(t, wire.CreatePreview{Port: siteIPv6Port})
	process := stack.Must(as.Start(t.Context(), l.sandbox, wire.StartProcess{Command: "echo ready; exec cat", PTY: &wire.PTY{}}))(t)
	terminal := l.attach(t, process.ID, "token="+process.Token)
	terminal.until("ready")
	sockets := []*websocket.Conn{l.echoSocket(t, ofKey), l.echoSocket(t, withdrawn)}
	port := stack.Must(as.DialPort(t.Context(), l.sandbox, sitePlainPort))(t)
	defer port.Close()

	expectNoError(t, errors.Join(l.RevokeKey(t.Context(), key.ID), l.DeletePreview(t.Context(), l.sandbox, siteIPv6Port)))
	ctx, cancel := context.WithTimeout(t.Context(), stack.Patience)
	defer cancel()
	for i, socket := range sockets {
		if _, _, err := socket.Read(ctx); err == nil || ctx.Err() != nil {
			t.Errorf("socket %d stayed open: %v", i, err)
		}
	}
	if _, err := io.ReadAll(port); err == nil {
		t.Error("a connection that was cut seemed to end by itself")
	}
	if last := terminal.last(); last.Code != "api_key_revoked" {
		t.Errorf("the terminal ended with %+v", last)
	}
	l.want(t, ofKey.URL, http.StatusUnauthorized, "revoked")
}

func (l *siteLab) testScrubbing(t *testing.T) {
	link := l.link(t, wire.CreatePreview{Port: sitePort})
	l.want(t, link.URL+"&kept=1", http.StatusOK, "Cookie: theirs=1\r\n",
		"Cookie", "paddock_session=signed-in; theirs=1; __Host-paddock_session=signed-in; paddock_preview="+link.Token,
		"Authorization", "Bearer "+l.APIKey, "X-Api-Key", "e2b_"+l.APIKey[4:], "Referer", link.URL,
		preview.TokenHeader, link.Token, preview.TrafficHeader, link.Token, "X-Access-Token", link.Token)
	seen := l.want(t, linkTo(link, "/seen"), http.StatusOK, "GET /?kept=1 ").Body // by every test so far, the browser's too
	for _, secret := range []string{"pdt_", "paddock_", "signed-in", l.APIKey[4:]} {
		if at := bytes.Index(seen, []byte(secret)); at >= 0 {
			t.Errorf("the guest saw %q", seen[max(0, at-80):at+len(secret)])
		}
	}
	set := url.Values{"set": {"wide=1; Domain=" + stack.SandboxDomain + "; Path=/", "paddock_preview=forged"}}
	reply := l.want(t, l.address(sitePort, "/cookies?"+set.Encode()), http.StatusOK, "", preview.TokenHeader, link.Token)
	if got := reply.Header["Set-Cookie"]; !slices.Equal(got, []string{"wide=1; Path=/"}) {
		t.Errorf("the guest set the cookies %q", got)
	}
}

func (l *siteLab) testForward(t *testing.T) {
	forward := l.CLI(t, "sandbox", "forward", l.sandbox, "0:3003", "0:3004")
	listing, complaints := bufio.NewReader(stack.Must(forward.StdoutPipe())(t)), bufio.NewReader(stack.Must(forward.StderrPipe())(t))
	expectNoError(t, forward.Start())
	defer func() { _ = errors.Join(forward.Process.Signal(os.Interrupt), forward.Wait()) }()
	next := func() string { return strings.Fields(stack.Must(listing.ReadString('\n'))(t))[0] }
	open, closed := next(), next()

	if conn, err := net.Dial("tcp", closed); err == nil {
		defer conn.Close()
		if _, err := io.ReadAll(conn); err == nil {
			t.Error("a connection to a closed port was not reset")
		}
	}
	if got := stack.Must(complaints.ReadString('\n'))(t); !strings.Contains(got, "nothing listens on 3004") {
		t.Errorf("of a closed port it says %q", got)
	}
	conn := stack.Must(net.Dial("tcp", open))(t).(*net.TCPConn)
	defer conn.Close()
	data, sum := noise(4 << 20)
	stack.Must(conn.Write(data))(t)
	expectNoError(t, conn.CloseWrite())
	if got := stack.Must(io.ReadAll(conn))(t); string(got) != "hello\n"+sum {
		t.Errorf("got %q, want the hash %s", got, sum)
	}
	wantCommand(t, l.CLI(t, "sandbox", "forward", l.sandbox, strings.TrimPrefix(open, "127.0.0.1:")+":3003"), 1, "another local port")
	wantProblemReply(t, "no handshake", l.Do(t, http.MethodGet, "/v1/sandboxes/"+l.sandbox+"/ports/3003", ""), http.StatusBadRequest, "WebSocket")
}

func (l *siteLab) testSleep(t *testing.T) {
	ctx, link := t.Context(), l.link(t, wire.CreatePreview{Port: sitePort})
	process := stack.Must(l.Start(ctx, l.sandbox, wire.StartProcess{Command: "echo ready; exec cat", PTY: &wire.PTY{}}))(t)
	terminal := l.attach(t, process.ID, "token="+process.Token)
	terminal.until("ready")
	port := stack.Must(l.DialPort(ctx, l.sandbox, sitePlainPort))(t)
	defer port.Close()

	stack.Must(l.Suspend(ctx, l.sandbox))(t)
	if _, err := io.ReadAll(port); err == nil {
		t.Error("a connection that a suspend cut seemed to end by itself")
	}
	if last := terminal.last(); last.Type != wire.EventError {
		t.Errorf("the terminal ended with %+v", last)
	}
	l.want(t, link.URL, http.StatusBadGateway, "sandbox_suspended")
	stack.Must(l.Update(ctx, l.sandbox, wire.UpdateSandbox{Timing: wire.Timing{AutoWake: new(true)}}))(t)
	l.want(t, l.address(sitePort, "/"), http.StatusUnauthorized, "private")
	if got := stack.Must(l.Sandbox(ctx, l.sandbox))(t); got.State != wire.Suspended {
		t.Errorf("after a stranger's request the sandbox is %s", got.State)
	}
	public := l.link(t, wire.CreatePreview{Port: siteAnyPort, Public: true})
	operator := func(command string) {
		stack.Output(t, "admin", "tenant", command, l.ID, "--database-url", l.databaseURL)
	}
	operator("freeze")
	for _, address := range []string{public.URL, link.URL} {
		if reply := l.want(t, address, http.StatusServiceUnavailable, "sandbox_unavailable"); bytes.Contains(reply.Body, []byte("frozen")) {
			t.Errorf("a visitor is told %s", reply.Body)
		}
	}
	operator("thaw")
	l.want(t, public.URL, http.StatusOK, "GET /")
	l.want(t, link.URL, http.StatusOK, "GET /")
	terminal = l.attach(t, process.ID, fmt.Sprintf("token=%s&offset=%d", process.Token, terminal.offset))
	terminal.send(websocket.MessageBinary, "awake\n")
	terminal.until("awake\r\nawake")

	stack.Must(l.Delete(ctx, l.sandbox))(t)
	l.want(t, link.URL, http.StatusBadGateway, "The sandbox was not found")
	wantCommand(t, l.CLI(t, "sandbox", "forward", l.sandbox, "0:3000"), 1, "deleted")
}
