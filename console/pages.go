package console

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/web"
)

const pageSize = 50

func (s *server) pageRoutes() {
	s.overviewRoutes()
	s.sandboxListRoutes()
	s.sandboxRoutes()
	s.lifecycleRoutes()
	s.treeRoutes()
	s.terminalRoutes()
	s.fileRoutes()
	s.processRoutes()
	s.previewRoutes()
	s.templateRoutes()
	s.buildRoutes()
	s.profileRoutes()
	s.egressLogRoutes()
	s.secretRoutes()
	s.usageRoutes()
	s.billingRoutes()
	s.nodeRoutes()
	s.tenantRoutes()
}

// text returns a field without the space around it.
func (v *visit) text(name string) string { return strings.TrimSpace(v.value(name)) }

// number reads a field that holds a whole number. An empty one is 0.
func (v *visit) number(name string) (int, error) {
	if v.text(name) == "" {
		return 0, nil
	}
	number, err := strconv.ParseUint(v.text(name), 10, 31)
	if err != nil {
		return 0, fault.Invalidf("%s must be a whole number, not %.32q", name, v.text(name))
	}
	return int(number), nil
}

// span reads a field that holds a length of time, such as 30m. An empty one is nil.
func (v *visit) span(name string) (*time.Duration, error) {
	if v.text(name) == "" {
		return nil, nil
	}
	span, err := time.ParseDuration(v.text(name))
	if err != nil {
		return nil, fault.Invalidf("%s must be a length of time, such as 30m, not %.32q", name, v.text(name))
	}
	return &span, nil
}

// pairs reads a field that has a NAME=VALUE on each line. Its errors quote no value.
func (v *visit) pairs(field string) (map[string]string, error) {
	pairs := map[string]string{}
	for i, line := range strings.Split(v.value(field), "\n") {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		name, value, found := strings.Cut(line, "=")
		name = strings.TrimSpace(name)
		if _, twice := pairs[name]; twice || !found {
			return nil, fault.Invalidf("line %d of %s must be NAME=VALUE, with a name of its own", i+1, field)
		}
		pairs[name] = strings.TrimSpace(value)
	}
	return pairs, nil
}

// formNamed is for a page with several forms. It is empty unless the one of this web.FormName was just refused.
func (v *visit) formNamed(name string) web.Form {
	if v.problem == nil || v.value(web.FormName) != name {
		return web.Form{}
	}
	return v.form()
}

// refusal is why a button, which has no form of its own to show that in, was just refused.
func (v *visit) refusal() string { return v.formNamed("").Error }

// filter is the form above a list. A filter that the service refuses is shown in it, and any other failure is returned.
func (v *visit) filter(err error) (web.Form, error) {
	form := web.Form{Values: v.r.URL.Query()}
	if fault.Is(err, fault.Invalid) {
		form.Error, v.status = fault.From(err).Message, http.StatusBadRequest
		return form, nil
	}
	return form, err
}

// excuse tells of a failure that leaves the rest of a page worth showing, as when a guest or Stripe does not answer.
// One that is ours is returned, to be logged and shown in the page's place.
func excuse(err error) (string, error) {
	if err == nil {
		return "", nil
	}
	if problem := fault.From(err); problem.Kind != fault.Internal && problem.Kind != fault.Unauthenticated {
		return problem.Message, nil
	}
	return "", err
}

func (v *visit) pageRequest() tenants.PageRequest {
	return tenants.PageRequest{Cursor: v.r.URL.Query().Get("cursor"), Limit: pageSize}
}

// paging returns the addresses of the list at path, with the request's filters. After a refused
// form, the request's own path is not the list's.
func (v *visit) paging(path, next string) web.Paging {
	query := v.r.URL.Query()
	address := func() string { return strings.TrimSuffix(path+"?"+query.Encode(), "?") }
	paging := web.Paging{Self: address()}
	if query.Has("cursor") {
		query.Del("cursor")
		paging.First = address()
	}
	if next != "" {
		query.Set("cursor", next)
		paging.Next = address()
	}
	return paging
}

// answerWatch tells a web.Watch whether what its page shows is still the present version.
func (v *visit) answerWatch(version string) error {
	if v.value("seen") == version {
		v.w.WriteHeader(http.StatusNoContent)
	} else {
		v.w.WriteHeader(http.StatusResetContent)
	}
	return nil
}

func orNever(at *time.Time) time.Time {
	if at == nil {
		return time.Time{}
	}
	return *at
}

func each[From, To any](all []From, convert func(From) To) []To {
	converted := make([]To, len(all))
	for i, one := range all {
		converted[i] = convert(one)
	}
	return converted
}
