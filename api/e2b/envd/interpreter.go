package envd

import (
	"net/http"

	"paddock/api/preview"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/fault"
)

const runAction = "code.run"

// interpret passes a request to the code interpreter. Of the reply's headers only those
// that frame it come back, because it may be on the console's origin.
func (f *front) interpret(e *exchange) error {
	ctx, caller, sandbox := e.request.Context(), e.target.Caller, e.target.Sandbox
	if e.request.Header.Get("Upgrade") != "" {
		return fault.Invalidf("the code interpreter's port takes no upgrade")
	}
	if e.request.URL.Path == "/execute" {
		if err := f.Audit.Require(ctx, caller, tenants.SandboxesExec, runAction, string(sandbox)); err != nil {
			return err
		}
		if err := f.Audit.Record(ctx, caller, audit.Entry{Action: runAction, Target: string(sandbox)}); err != nil {
			return err
		}
	}
	return nil
}
