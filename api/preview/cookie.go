package preview

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"paddock/fleet/previews"
	"paddock/secrets/signer"
	"paddock/tenants/id"
)

const (
	plainCookie  = "paddock_preview"
	secureCookie = "__Host-" + plainCookie
	// maxCookies allows for those that a neighbour's script has set for the whole domain.
	maxCookies = 8
)

// newCookie returns the host-only cookie that a link is exchanged for. Over TLS it also works
// in a frame of another site, in a jar that is that site's own.
func newCookie(r *http.Request, pass previews.Pass) *http.Cookie {
	cookie := &http.Cookie{Name: plainCookie, Value: pass.Token, Path: "/", Expires: pass.Expires, HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if schemeOf(r) == "https" {
		cookie.Name, cookie.Secure, cookie.SameSite, cookie.Partitioned = secureCookie, true, http.SameSiteNoneMode, true
	}
	return cookie
}

func cookieTokens(r *http.Request) (tokens []string) {
	for _, cookie := range append(r.CookiesNamed(secureCookie), r.CookiesNamed(plainCookie)...) {
		tokens = append(tokens, cookie.Value)
	}
	return tokens[:min(len(tokens), maxCookies)]
}

// bearerToken leaves alone an Authorization that is the application's.
func bearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") && strings.HasPrefix(token, signer.Prefix) {
		return token
	}
	return ""
}

// navigates reports whether a browser is loading a page. Browsers send Sec-Fetch headers only over TLS and to localhost.
func navigates(r *http.Request) bool {
	mode := r.Header.Get("Sec-Fetch-Mode")
	return r.Method == http.MethodGet && (mode == "navigate" || (mode == "" && r.Header.Get("Upgrade-Insecure-Requests") == "1"))
}

// ownRequest reports whether a cookie may speak for a request: one from a page of the same
// sandbox, or one that takes the user to the preview. All previews are one site, so SameSite does not tell them apart.
func (f *front) ownRequest(r *http.Request, sandbox id.Sandbox) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	from := cmp.Or(r.Header.Get("Origin"), r.Referer())
	if site == "same-origin" || site == "none" || (site == "" && from == "") {
		return true
	}
	var neighbour bool
	if address, err := url.Parse(from); err == nil {
		var source id.Sandbox
		if source, _, neighbour = f.Previews.Domain().Parse(address.Host); source == sandbox {
			return true
		}
	}
	if !navigates(r) {
		return false
	}
	switch r.Header.Get("Sec-Fetch-Dest") {
	case "document":
		return true
	case "": // a frame cannot be told from a window
		return !neighbour
	default: // the cookie is in the jar of the framing site, which was given the link
		return site == "cross-site" && !neighbour
	}
}

func originOf(r *http.Request) string { return schemeOf(r) + "://" + r.Host }
