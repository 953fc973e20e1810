package console

import (
	"net/http"
	"time"
)

// cookieName is one of the console's cookies.
type cookieName string

const (
	signInCookie cookieName = "paddock-sign-in"
	teamCookie   cookieName = "paddock-team"  // the one last opened
	flashCookie  cookieName = "paddock-flash" // a notice for the next page
	ssoCookie    cookieName = "paddock-sso"   // while the browser is at a provider
)

// newCookie is bound to the console's host under https, so that no sibling domain can plant one.
func (s *server) newCookie(name cookieName) *http.Cookie {
	if s.secure {
		return &http.Cookie{Name: "__Host-" + string(name), Path: "/", Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode}
	}
	return &http.Cookie{Name: string(name), Path: root, HttpOnly: true, SameSite: http.SameSiteLaxMode}
}

func (v *visit) cookie(name cookieName) string {
	cookie, err := v.r.Cookie(v.server.newCookie(name).Name)
	if err != nil {
		return ""
	}
	return cookie.Value
}

func (v *visit) setCookie(name cookieName, value string, lifetime time.Duration) {
	cookie := v.server.newCookie(name)
	cookie.Value, cookie.MaxAge = value, int(lifetime.Seconds())
	http.SetCookie(v.w, cookie)
}

// takeCookie reads a cookie, and has the browser forget it.
func (v *visit) takeCookie(name cookieName) string {
	value := v.cookie(name)
	if value != "" {
		v.setCookie(name, "", -time.Second)
	}
	return value
}
