package envd

import (
	"cmp"
	"net/http"
	"strconv"

	"paddock/api/preview"
	"paddock/fleet/access"
	"paddock/secrets/signer"
	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// Version is what SDKs are told that they talk to. It unlocks every feature that they have.
const Version = "0.6.4"

const accessPurpose signer.Purpose = "sandbox"

const (
	accessHeader  = "X-Access-Token"
	sandboxHeader = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
)

// AccessToken returns the token that opens one sandbox's commands and files, with the
// caller's rights, for as long as the sandbox and the caller's key live. It is the same
// each time, which is how a signed URL is checked.
func AccessToken(s *signer.Signer, caller tenants.Caller, sandbox id.Sandbox) string {
	return s.Sign(signer.Claims{Purpose: accessPurpose, Tenant: caller.Tenant, Key: caller.Key, Sandbox: sandbox})
}

// authenticate finds the sandbox by the host name, else by its header, else by the token alone.
func (f *front) authenticate(e *exchange) (target access.Target, err error) {
	ctx, header := e.request.Context(), e.request.Header
	named := cmp.Or(e.host, id.Sandbox(header.Get(sandboxHeader)))
	if e.host == "" {
		if err := checkPort(header); err != nil {
			return target, err
		}
	}
	token, traffic := header.Get(accessHeader), header.Get(preview.TrafficHeader)
	switch {
	case token != "":
		claims, err := f.Signer.Verify(token, accessPurpose)
		if err != nil {
			return target, err
		}
		if named != "" && named != claims.Sandbox {
			return target, fault.New(fault.Unauthenticated, "wrong_token", "the access token is for another sandbox")
		}
		target.Sandbox = claims.Sandbox
		target.Caller, err = f.Standing.Live(ctx, claims.Key, claims.Member)
		return target, err
	case e.route.name == interpreterName && traffic != "":
		target.Sandbox = named
		target.Caller, err = f.Previews.VerifyTraffic(ctx, traffic, named)
		return target, err
	case e.route.name == filesPath && e.request.URL.Query().Has(signatureParam):
		return f.checkSignature(e.request, named)
	default:
		return target, fault.New(fault.Unauthenticated, "unauthenticated", "send the sandbox's access token in the header %s", accessHeader)
	}
}

func checkPort(header http.Header) error {
	if port := header.Get(portHeader); port != "" && port != strconv.Itoa(Port) && port != strconv.Itoa(InterpreterPort) {
		return fault.Invalidf("%s can be %d or %d; reach any other port by its host name", portHeader, Port, InterpreterPort)
	}
	return nil
}
