package gateway

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"paddock/egress/policy"
)

// An upload is a request's body on its way to the origin. It may be read by
// another goroutine than the one that serves the request.
type upload struct {
	from   io.Reader // nil if there is no body
	bytes  atomic.Int64
	ended  atomic.Bool
	broken atomic.Bool
}

func newUpload(r *http.Request) *upload {
	if r.ContentLength == 0 {
		return new(upload)
	}
	return &upload{from: r.Body}
}

func (u *upload) Read(p []byte) (int, error) {
	if u.finished() {
		return 0, io.EOF
	}
	n, err := u.from.Read(p)
	u.bytes.Add(int64(n))
	if errors.Is(err, io.EOF) {
		u.ended.Store(true)
	} else if err != nil {
		u.broken.Store(true)
	}
	return n, err
}

func (u *upload) Close() error   { return nil }
func (u *upload) finished() bool { return u.from == nil || u.ended.Load() }

// read returns what the policy is to judge, or an error if the request is not
// clear about where it goes. The result names a target even then, for the log.
func (in *inspection) read(r *http.Request) (policy.Request, error) {
	asked := policy.Request{Target: in.target, TLS: in.secure, Method: r.Method, Path: r.URL.EscapedPath()}
	if asked.Path == "" && r.URL.Host != "" {
		asked.Path = "/"
	}
	asked.Uploads = wantsWebSocket(r) || r.ContentLength != 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead)
	if r.Method == http.MethodConnect {
		return asked, refuse(http.StatusForbidden, "the gateway always refuses CONNECT; it is transparent, so unset any proxy setting")
	}
	if r.Host != "" || in.secure {
		t, err := policy.ParseAuthority(r.Host, in.target.Port)
		if err != nil {
			return asked, refuse(http.StatusForbidden, "the request's host is refused: "+err.Error())
		}
		if !in.secure && t.Port == in.target.Port {
			asked.Target = t
		}
	}
	for _, authority := range append([]string{r.Host, r.URL.Host}, r.Header["Host"]...) {
		if t, _ := policy.ParseAuthority(authority, in.target.Port); authority != "" && t != asked.Target {
			return asked, refuse(http.StatusForbidden, "the server name, the Host header, the URL and the connection's port do not all agree")
		}
	}
	if !wellFormed(r, asked) {
		return asked, refuse(http.StatusBadRequest, "the request has a malformed URL or header, or two Host headers")
	}
	return asked, nil
}

func wellFormed(r *http.Request, asked policy.Request) bool {
	u := r.URL
	if u.Opaque != "" || u.User != nil || u.Scheme != "" && u.Scheme != scheme(asked.TLS) ||
		!strings.HasPrefix(asked.Path, "/") || strings.Contains(u.RawQuery, " ") || len(r.Header["Host"]) > 1 {
		return false
	}
	for name := range r.Header {
		if !httpguts.ValidHeaderFieldName(name) {
			return false
		}
	}
	return true
}

func scheme(secure bool) string {
	if secure {
		return "https"
	}
	return "http"
}

func wantsWebSocket(r *http.Request) bool {
	return r.ProtoMajor == 1 && r.Method == http.MethodGet && r.ContentLength == 0 &&
		httpguts.HeaderValuesContainsToken(r.Header["Upgrade"], "websocket")
}

// outgoing builds the request for the origin from what was judged. It takes over
// the guest's headers, less those that could change its meaning.
func outgoing(r *http.Request, asked policy.Request, body *upload) *http.Request {
	host := asked.Host()
	if strings.Contains(r.Host, ":") {
		host += ":" + strconv.Itoa(int(asked.Port))
	}
	out := &http.Request{
		Method: r.Method, Host: host, Header: r.Header, ContentLength: r.ContentLength,
		URL: &url.URL{
			Scheme: scheme(asked.TLS), Host: host, Path: r.URL.Path, RawPath: asked.Path,
			RawQuery: r.URL.RawQuery, ForceQuery: r.URL.ForceQuery,
		},
	}
	if body.from != nil {
		out.Body = body
	}
	h := out.Header
	webSocket, trailers := wantsWebSocket(r), httpguts.HeaderValuesContainsToken(h["Te"], "trailers")
	dropHopByHop(h)
	for name := range h {
		if policy.Reroutes(name) || name == "Expect" {
			delete(h, name)
		}
	}
	if webSocket {
		h["Connection"], h["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
	}
	if trailers {
		h["Te"] = []string{"trailers"}
	}
	if h["User-Agent"] == nil {
		h["User-Agent"] = noUserAgent
	}
	return out
}

// noUserAgent keeps net/http from adding its own.
var noUserAgent = []string{""}

// dropHopByHop removes the headers that describe one connection or its framing.
func dropHopByHop(h http.Header) {
	for _, list := range h["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			if name = strings.TrimSpace(name); name != "keep-alive" {
				h.Del(name)
			}
		}
	}
	for name := range h {
		switch name {
		case "Connection", "Content-Length", "Http2-Settings", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
			"Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade":
			delete(h, name)
		}
	}
}
