package preview

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"paddock/fleet/previews"
)

// The headers that carry a token for a preview.
const (
	TokenHeader   = "Paddock-Preview-Token"
	TrafficHeader = "E2b-Traffic-Access-Token"
)

// credential matches an API key in either spelling, and a signed token.
var credential = regexp.MustCompile(`(pdk|e2b)_[0-9a-f]{40}|pdt_[\w-]+\.[\w-]{43}`)

// ownCookie matches the start of a cookie of Paddock's, as a preview or the console sets it.
var ownCookie = regexp.MustCompile(`(?i)^[\s=]*(__Host-|__Secure-)?paddock[_-]`)

// scrubRequest takes every credential of the platform's out of a request. The application's own stay.
func scrubRequest(r *http.Request) {
	r.URL.RawQuery, _ = cutToken(r.URL.RawQuery)
	r.Header.Del(TokenHeader)
	r.Header.Del(TrafficHeader)
	if page, query, ok := strings.Cut(r.Referer(), "?"); ok {
		if query, _ = cutToken(query); query != "" {
			page += "?" + query
		}
		r.Header.Set("Referer", page)
	}
	var cookies []string
	for pair := range strings.SplitSeq(strings.Join(r.Header["Cookie"], ";"), ";") {
		if pair = strings.TrimSpace(pair); pair != "" && !ownCookie.MatchString(pair) && !credential.MatchString(pair) {
			cookies = append(cookies, pair)
		}
	}
	if r.Header.Del("Cookie"); len(cookies) > 0 {
		r.Header.Set("Cookie", strings.Join(cookies, "; "))
	}
	for name, values := range r.Header {
		if slices.ContainsFunc(values, credential.MatchString) {
			delete(r.Header, name)
		}
	}
}

// cutToken takes a link's token out of a query, and leaves the rest as it was written.
func cutToken(query string) (rest, token string) {
	pairs := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		if name, _ = url.QueryUnescape(name); name != previews.TokenParam {
			return false
		}
		token = value
		return true
	})
	return strings.Join(pairs, "&"), token
}

// scrubReply keeps what a guest says from acting on any host name but its own.
func scrubReply(header http.Header) {
	header.Del("Clear-Site-Data") // it clears the cookies of the whole site
	header.Del("Alt-Svc")
	header.Del(ErrorHeader)
	cookies := slices.DeleteFunc(header["Set-Cookie"], ownCookie.MatchString)
	header.Del("Set-Cookie")
	for _, cookie := range cookies {
		parts := strings.Split(cookie, ";")
		attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
			name, _, _ := strings.Cut(attribute, "=")
			return strings.EqualFold(strings.TrimSpace(name), "Domain")
		})
		header.Add("Set-Cookie", strings.Join(parts[:1+len(attributes)], ";"))
	}
}
