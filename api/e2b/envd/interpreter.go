package envd

import (
	"context"
	"maps"
	"net/http"
	"strings"

	"paddock/api/preview"
	"paddock/fleet/access"
	"paddock/tenants/fault"
)

// interpret passes a request to the code interpreter. The reply may be on the
// console's origin, so of its headers only those that describe its body come back.
func (f *front) interpret(e *exchange) error {
	if e.request.Header.Get("Upgrade") != "" {
		return fault.Invalidf("the code interpreter's port takes no upgrade")
	}
	if action := interpreterAction(e.request); action != "" {
		call := access.Call{Target: e.target, Action: action, Audited: true}
		if _, err := access.Do(e.request.Context(), f.Access, call, func(context.Context) (empty, error) { return empty{}, nil }); err != nil {
			return err
		}
	}
	preview.Proxy{
		Transport: f.Transport(e.target.Caller, e.target.Sandbox, InterpreterPort), Log: f.Log,
		Reply: func(reply *http.Response) error {
			maps.DeleteFunc(reply.Header, func(name string, _ []string) bool {
				return name != "Content-Type" && name != "Content-Length" && name != "Content-Encoding"
			})
			e.setHeaders() // an interim reply has cleared them
			return nil
		},
	}.ServeHTTP(e.reply, e.request)
	return nil
}

// interpreterAction names a request for the audit log, as the native routes do. A read has no name.
func interpreterAction(r *http.Request) string {
	switch path := r.URL.Path; {
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		return ""
	case !strings.HasPrefix(path, "/contexts"):
		return "code.run"
	case r.Method == http.MethodDelete:
		return "code_context.delete"
	case strings.HasSuffix(path, "/restart"):
		return "code_context.restart"
	case strings.HasSuffix(path, "/interrupt"):
		return "code_context.interrupt"
	default:
		return "code_context.create"
	}
}
