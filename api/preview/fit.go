package preview

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"paddock/fleet/previews"
)

// maxDevToolsBytes bounds the list of targets that is rewritten. A longer one passes as it is.
const maxDevToolsBytes = 1 << 20

// fitting makes the addresses in one exchange right for each side.
type fitting struct {
	in    *http.Request
	port  uint16
	local bool   // the guest is told that the request is for localhost
	mask  string // or else, if set, that it is for this host
	token string // set for a client that came by a link, and may keep no cookies
}

var (
	devToolsIndex  = regexp.MustCompile(`^/json/(version|list|new)/?$`)
	devToolsSocket = regexp.MustCompile(`^/devtools/(browser|page)/[\w-]+$`)
	debuggerURL    = regexp.MustCompile(`("webSocketDebuggerUrl":\s*")ws://[^/"]*(/[\w/-]*)"`)
)

// isDevTools reports whether a request is of Chromium's debugging protocol, which answers only to localhost.
func isDevTools(r *http.Request) bool {
	return devToolsIndex.MatchString(r.URL.Path) || devToolsSocket.MatchString(r.URL.Path)
}

func (f fitting) localHost() string { return "localhost:" + strconv.Itoa(int(f.port)) }

func (f fitting) request(out *http.Request) {
	if !f.local {
		out.Host = cmp.Or(f.mask, out.Host)
		return
	}
	out.Host = f.localHost()
	out.Header.Del("X-Forwarded-Host") // some servers hold it against Origin
	out.Header.Del("X-Forwarded-Proto")
	if strings.EqualFold(out.Header.Get("Origin"), originOf(f.in)) {
		out.Header.Set("Origin", "http://"+out.Host)
	}
}

func (f fitting) reply(reply *http.Response) error {
	if location := reply.Header.Get("Location"); location != "" && reply.StatusCode/100 == 3 {
		reply.Header.Set("Location", f.location(location))
	}
	if reply.StatusCode == http.StatusOK && f.in.Method != http.MethodHead && isDevTools(f.in) &&
		reply.ContentLength > 0 && reply.ContentLength <= maxDevToolsBytes {
		return f.pointDebugger(reply)
	}
	return nil
}

// location keeps a redirect within the preview on the preview's host, with the link's token.
func (f fitting) location(text string) string {
	base := *f.in.URL
	base.Scheme, base.Host = schemeOf(f.in), f.in.Host
	to, err := base.Parse(text)
	if err != nil {
		return text
	}
	isLocal := f.local && to.Host == f.localHost()
	if !isLocal && (f.token == "" || to.Scheme != base.Scheme || to.Host != base.Host) {
		return text
	}
	to.Scheme, to.User, to.Host = base.Scheme, nil, base.Host
	to.RawQuery, _ = cutToken(to.RawQuery)
	if f.token != "" {
		to.RawQuery = strings.TrimPrefix(to.RawQuery+"&"+previews.TokenParam+"="+url.QueryEscape(f.token), "&")
	}
	return to.String()
}

// pointDebugger has Chromium's list of targets name the preview, so that a client can go on to the WebSocket.
func (f fitting) pointDebugger(reply *http.Response) error {
	body, err := io.ReadAll(reply.Body)
	reply.Body.Close()
	if err != nil {
		return err
	}
	suffix := `"`
	if f.token != "" {
		suffix = "?" + previews.TokenParam + "=" + f.token + suffix
	}
	origin := "ws" + strings.TrimPrefix(originOf(f.in), "http")
	// The guest chooses how many there are, and the visitor how long the origin is.
	if bytes.Count(body, []byte(`"webSocketDebuggerUrl"`))*(len(origin)+len(suffix)) <= maxDevToolsBytes {
		body = debuggerURL.ReplaceAll(body, []byte("${1}"+strings.ReplaceAll(origin, "$", "$$")+"${2}"+suffix))
	}
	reply.Body, reply.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	reply.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return nil
}
