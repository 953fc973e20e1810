package console

import (
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const (
	maxFormBytes    = 1 << 20
	formReadTimeout = 30 * time.Second
	// requestsPerMinute is for each person on each server. The plan's rate does not apply
	// here, so that a runaway agent cannot keep its team from revoking its key.
	requestsPerMinute = 3000

	codeNeedsSSO = "sso_required"
)

// admit comes before every handler: it checks where the request comes from and who sent it, and reads its form.
func (s *server) admit(v *visit, route *route) error {
	if err := s.checkOrigin(v.r); err != nil {
		return err
	}
	if route.audience != everyone {
		if err := s.identify(v); err != nil {
			return err
		}
	}
	switch {
	case route.audience == operators && !v.who.Operator:
		return fault.Missing("page")
	case route.audience == teamMembers:
		if err := s.openTeam(v, route); err != nil {
			return err
		}
	}
	return v.readForm(route.streams)
}

// checkOrigin refuses a change, or a WebSocket, that a page of another origin asked for.
func (s *server) checkOrigin(r *http.Request) error {
	foreign := s.origins.Check(r) != nil
	if r.Header.Get("Upgrade") != "" && r.Header.Get("Sec-WebSocket-Key") != "" {
		origin := r.Header.Get("Origin")
		foreign = origin != s.origin && origin != "https://"+r.Host && (s.secure || origin != "http://"+r.Host)
	}
	if foreign {
		return fault.New(fault.Forbidden, "cross_origin", "this request came from another site, so it was refused")
	}
	return nil
}

func (s *server) identify(v *visit) (err error) {
	if v.who, err = s.Members.Authenticate(v.ctx, v.cookie(signInCookie)); err != nil {
		return err
	}
	return s.pace.take(string(v.who.Person) + string(v.who.Member))
}

func (s *server) openTeam(v *visit, route *route) error {
	access, err := s.Members.Open(v.ctx, v.who, id.Tenant(v.param("team")))
	switch {
	case err != nil:
		return err
	case access.Holds.ShutOut() != nil:
		return access.Holds.ShutOut()
	case access.NeedsSSO:
		return fault.New(fault.Forbidden, codeNeedsSSO, "%s requires single sign-on", access.Name)
	}
	v.access, v.caller = access, access.Caller
	v.caller.IP, v.caller.Request = v.from.IP, v.from.Request
	return s.Audit.Refused(v.ctx, v.caller, "console.request", route.method+" "+strings.TrimPrefix(v.r.URL.Path, v.path("")), access.Role.Needs(route.least))
}

// readForm fills in the request's Form. Of a streamed request it reads only the query.
func (v *visit) readForm(streams bool) (err error) {
	if streams {
		v.r.Form, err = url.ParseQuery(v.r.URL.RawQuery)
	} else {
		controller := http.NewResponseController(v.w)
		_ = controller.SetReadDeadline(time.Now().Add(formReadTimeout))
		v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxFormBytes)
		err = v.r.ParseForm()
		_ = controller.SetReadDeadline(time.Time{})
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fault.New(fault.TooLarge, "too_large", "the form is larger than %d bytes", maxFormBytes)
	} else if err != nil {
		return fault.Invalidf("the address or the form is malformed, or was cut off")
	}
	return nil
}

// clientIP returns the nearest address on the request's way that is not one of the operator's proxies.
func clientIP(r *http.Request, proxies []netip.Prefix) string {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	client := peer.Addr().Unmap()
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")) {
		before, err := netip.ParseAddr(strings.TrimSpace(hop))
		if err != nil || !slices.ContainsFunc(proxies, func(proxy netip.Prefix) bool { return proxy.Contains(client) }) {
			break
		}
		client = before.Unmap().WithZone("")
	}
	return client.String()
}

// pace counts each person's requests in the present minute.
type pace struct {
	mu     sync.Mutex
	counts map[string]int
	resets time.Time
}

func (p *pace) take(who string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().After(p.resets) {
		p.counts, p.resets = map[string]int{}, time.Now().Add(time.Minute)
	}
	if p.counts[who]++; p.counts[who] > requestsPerMinute {
		return fault.New(fault.Limited, "too_many_requests", "you have made %d requests this minute: wait a moment", requestsPerMinute).RetryAfter(time.Until(p.resets))
	}
	return nil
}
