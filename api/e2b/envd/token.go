package envd

import (
	"paddock/secrets/signer"
	"paddock/tenants"
	"paddock/tenants/id"
)

// Version is what SDKs are told that they talk to. It unlocks every feature that they have.
const Version = "0.6.4"

const accessPurpose signer.Purpose = "sandbox"

// AccessToken returns the token that opens one sandbox's commands and files, with the
// caller's rights, for as long as the sandbox and the caller's key live. It is the same
// each time, which is how a signed URL is checked.
func AccessToken(s *signer.Signer, caller tenants.Caller, sandbox id.Sandbox) string {
	return s.Sign(signer.Claims{Purpose: accessPurpose, Tenant: caller.Tenant, Key: caller.Key, Sandbox: sandbox})
}
