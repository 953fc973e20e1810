package console

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"paddock/tenants/fault"
	"paddock/tenants/id"
)

var statuses = map[fault.Kind]int{
	fault.Invalid:         http.StatusBadRequest,
	fault.Unauthenticated: http.StatusUnauthorized,
	fault.Forbidden:       http.StatusForbidden,
	fault.NotFound:        http.StatusNotFound,
	fault.Conflict:        http.StatusConflict,
	fault.TooLarge:        http.StatusRequestEntityTooLarge,
	fault.Limited:         http.StatusTooManyRequests,
	fault.NoSpace:         http.StatusInsufficientStorage,
	fault.Guest:           http.StatusBadGateway,
	fault.Unavailable:     http.StatusServiceUnavailable,
}

func statusOf(problem *fault.Error) int {
	return cmp.Or(statuses[problem.Kind], http.StatusInternalServerError)
}

// fail is the one place where an error becomes a reply. form, if not nil, is the page to show it on.
func (v *visit) fail(err error, form handler) {
	v.problem = fault.From(err)
	if sent := v.w.Status(); sent != 0 {
		// Half a download must not pass for a whole one.
		v.cutShort = sent != http.StatusSwitchingProtocols
		return
	}
	v.status = statusOf(v.problem)
	v.w.Header().Del("Content-Disposition")
	v.w.Header().Del("Content-Length")
	if v.problem.Retryable {
		v.w.Header().Set("Retry-After", strconv.FormatInt(v.problem.RetrySeconds(), 10))
	}
	switch {
	case v.problem.Kind == fault.Unauthenticated:
		err = v.done(v.signInPath(), "")
	case v.problem.Code == codeNeedsSSO:
		err = v.done(ssoPath(id.Tenant(v.param("team")))+"/connect", "")
	case form == nil || form(v) != nil:
		err = v.showProblem()
	default:
		return
	}
	v.problem.Cause = errors.Join(v.problem.Cause, err)
}

// signInPath leads back to the page that was asked for.
func (v *visit) signInPath() string {
	next := v.r.URL
	if v.htmx() || v.r.Method != http.MethodGet {
		next, _ = url.Parse(v.r.Referer())
	}
	if next == nil || localPath(next.RequestURI()) == root {
		return root + "/sign-in"
	}
	return root + "/sign-in?next=" + url.QueryEscape(next.RequestURI())
}
