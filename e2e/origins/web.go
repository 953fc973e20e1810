package origins

import (
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/netip"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/coder/websocket"
)

// handler serves every name alike. A path that is not listed gets "ok".
func (o *Origins) handler(t testing.TB) http.Handler {
	mux := http.NewServeMux()
	o.Mux = mux
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") })
	mux.HandleFunc("/once", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		fmt.Fprint(w, "ok")
	})
	mux.HandleFunc("/redirect", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.FormValue("to"), http.StatusFound)
	})
	mux.HandleFunc("/echo/{form}", echoCredential)
	mux.HandleFunc("/socket", echoMessage)
	mux.HandleFunc("/events/{gate}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		send(w, "data: first\n\n")
		o.await(r.PathValue("gate"))
		send(w, "data: second\n\n")
	})
	var releasing sync.Mutex
	mux.HandleFunc("/release/{gate}", func(_ http.ResponseWriter, r *http.Request) {
		releasing.Lock()
		defer releasing.Unlock()
		select {
		case <-o.gate(r.PathValue("gate")):
		default:
			close(o.gate(r.PathValue("gate")))
		}
	})
	mux.Handle("/git/", gitServer(t))
	for path, file := range registryFiles(t) {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(file) })
	}
	mux.Handle("/apt/", http.NotFoundHandler())
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.noteRequest(r)
		mux.ServeHTTP(w, r)
	})
}

func (o *Origins) noteRequest(r *http.Request) {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.requests = append(o.requests, Request{
		Host: r.Host, Method: r.Method, Path: r.URL.EscapedPath(), Proto: r.Proto, Header: r.Header.Clone(),
		TLS: r.TLS != nil, To: netip.MustParseAddrPort(local.String()).Addr(),
	})
}

func send(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}

// echoCredential gives the Authorization header back in a header, and in a
// body that is "plain", in "gzip" or in "pieces" of one byte.
func echoCredential(w http.ResponseWriter, r *http.Request) {
	text := "<" + r.Header.Get("Authorization") + ">"
	w.Header().Set("X-Echo", text)
	switch r.PathValue("form") {
	case "gzip":
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		defer zipped.Close()
		_, _ = io.WriteString(zipped, text)
	case "pieces":
		for i := range len(text) {
			send(w, text[i:i+1])
		}
	default:
		_, _ = io.WriteString(w, text)
	}
}

// echoMessage answers one WebSocket message with itself and the Authorization header.
func echoMessage(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow() //nolint:errcheck // the client may have gone
	if kind, message, err := conn.Read(r.Context()); err == nil {
		_ = conn.Write(r.Context(), kind, fmt.Appendf(message, " <%s>", r.Header.Get("Authorization")))
		_, _, _ = conn.Read(r.Context()) // until the client closes
	}
}

// gitServer serves the empty repository /git/repo.git to any Basic login.
func gitServer(t testing.TB) http.Handler {
	git, err := exec.LookPath("git")
	must(t, err)
	root := t.TempDir()
	must(t, exec.Command(git, "init", "--quiet", "--bare", "--initial-branch=main", filepath.Join(root, "repo.git")).Run())
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, _, ok := r.BasicAuth()
		if !ok {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend := cgi.Handler{
			Path: git, Args: []string{"http-backend"}, Root: "/git",
			Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=" + user},
		}
		backend.ServeHTTP(w, r)
	})
}
