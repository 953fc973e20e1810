package preview

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"paddock/fleet/previews"
	"paddock/tenants/id"
)

const own = "https://3000-sb1.example.net"

func request(method, address string, headers ...string) *http.Request {
	r := httptest.NewRequest(method, address, nil)
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	return r
}

func TestWhatACookieSpeaksFor(t *testing.T) {
	f := &front{Config: Config{Previews: previews.New(previews.Config{Domain: previews.Domain{Name: "example.net"}})}}
	const neighbour, site, mode, dest = "https://3000-sb2.example.net", "Sec-Fetch-Site", "Sec-Fetch-Mode", "Sec-Fetch-Dest"
	for name, c := range map[string]struct {
		method  string
		headers []string
		want    bool
	}{
		"a program":                        {"POST", nil, true},
		"its own page":                     {"POST", []string{site, "same-origin", "Origin", own}, true},
		"its own socket":                   {"GET", []string{"Origin", own}, true},
		"another port of the sandbox":      {"POST", []string{site, "same-site", "Origin", "https://80-sb1.example.net"}, true},
		"a link from anywhere":             {"GET", []string{site, "same-site", mode, "navigate", dest, "document", "Referer", neighbour}, true},
		"a frame in the tenant's own site": {"GET", []string{site, "cross-site", mode, "navigate", dest, "iframe", "Referer", "https://app.test/"}, true},
		"a neighbour's fetch":              {"GET", []string{site, "same-site", mode, "cors", "Origin", neighbour}, false},
		"a neighbour's nameless script":    {"GET", []string{site, "same-site", mode, "no-cors", dest, "script"}, false},
		"a neighbour's nameless frame":     {"GET", []string{site, "same-site", mode, "navigate", dest, "iframe"}, false},
		"a neighbour's form":               {"POST", []string{site, "same-site", mode, "navigate", dest, "document", "Origin", neighbour}, false},
		"a neighbour's socket":             {"GET", []string{"Origin", neighbour}, false},
		"a sandboxed page's socket":        {"GET", []string{"Origin", "null"}, false},
		"a name that only starts alike":    {"GET", []string{"Origin", own + ".evil.test"}, false},
	} {
		if got := f.ownRequest(request(c.method, own, c.headers...), "sb1"); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestTheCookieOverTLSIsHostOnlyAndPartitioned(t *testing.T) {
	const want = "__Host-paddock_preview=t; Path=/; HttpOnly; Secure; SameSite=None; Partitioned"
	for _, r := range []*http.Request{request("GET", own), request("GET", "http://host/", "X-Forwarded-Proto", "https")} {
		if got := newCookie(r, previews.Pass{Token: "t"}).String(); got != want {
			t.Errorf("got %s", got)
		}
	}
}

func TestAReplyActsOnlyOnItsOwnHost(t *testing.T) {
	header := http.Header{
		"Set-Cookie":      {"a=1; dOmAiN = example.net ;Secure", "Domain=1", "__Host-paddock_session=x", "=paddock_preview=x"},
		"Clear-Site-Data": {`"*"`}, "Alt-Svc": {`h2=":1"`}, ErrorHeader: {"forged"},
	}
	if scrubReply(header); len(header) != 1 || !slices.Equal(header["Set-Cookie"], []string{"a=1;Secure", "Domain=1"}) {
		t.Errorf("got %q", header)
	}
}

func FuzzNoTokenStaysInAQuery(f *testing.F) {
	f.Add("a=1&paddock%5Ftoken=x&&paddock_token=y&b=%zz")
	f.Fuzz(func(t *testing.T, query string) {
		r := request("GET", own)
		r.URL.RawQuery = query
		scrubRequest(r)
		if r.URL.Query().Has(previews.TokenParam) || !strings.ContainsAny(query, "p%") && r.URL.RawQuery != query {
			t.Errorf("%q became %q", query, r.URL.RawQuery)
		}
	})
}

func TestOnlyARedirectWithinThePreviewGetsTheToken(t *testing.T) {
	fit := fitting{in: request("GET", own+"/a/b"), port: 3000, local: true, token: "t"}
	for location, want := range map[string]string{
		"c?x=1": own + "/a/c?x=1&paddock_token=t", "http://localhost:3000/d": own + "/d?paddock_token=t",
		"//elsewhere.test/": "", "http://3000-sb1.example.net/": "", "http://localhost:3001/": "", own + "@elsewhere.test/": "",
	} {
		if got := fit.location(location); got != want && (want != "" || got != location) {
			t.Errorf("%s became %s", location, got)
		}
	}
}

func TestChromiumsTargetsNameThePreview(t *testing.T) {
	const body = `{"webSocketDebuggerUrl": "ws://localhost:3000/devtools/browser/a-1"}`
	reply := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body))}
	err := fitting{in: request("GET", own+"/json/version/"), token: "t"}.reply(reply)
	got, _ := io.ReadAll(reply.Body)
	if err != nil || string(got) != `{"webSocketDebuggerUrl": "wss://3000-sb1.example.net/devtools/browser/a-1?paddock_token=t"}` || reply.ContentLength != int64(len(got)) {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAListOfTargetsCannotBeBlownUp(t *testing.T) {
	body := strings.Repeat(`"webSocketDebuggerUrl":"ws:///",`, 1000)
	reply := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body))}
	in := request("GET", own+"/json/list")
	in.Host += ":" + strings.Repeat("1", 60_000)
	if err := (fitting{in: in}).reply(reply); err != nil || reply.ContentLength > 2*maxDevToolsBytes {
		t.Errorf("%d bytes became %d (%v)", len(body), reply.ContentLength, err)
	}
}

func TestRequestsInFlightAreBoundedForEachSandbox(t *testing.T) {
	f := &front{inFlight: map[id.Sandbox]int{}}
	for range MaxInFlight {
		f.count("sb1", 1)
	}
	if f.count("sb1", 1) || !f.count("sb2", 1) || !f.count("sb1", -1) || !f.count("sb1", 1) {
		t.Errorf("the counts are %v", f.inFlight)
	}
}
