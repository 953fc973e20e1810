package tenants

// Scope is one permission that a key can hold.
type Scope string

// The scopes. They are stored with keys, so a value never changes.
const (
	SandboxesRead  Scope = "sandboxes:read"
	SandboxesWrite Scope = "sandboxes:write"
	SandboxesExec  Scope = "sandboxes:exec"
	TemplatesWrite Scope = "templates:write"
	SecretsWrite   Scope = "secrets:write"
	EgressWrite    Scope = "egress:write"
	KeysWrite      Scope = "keys:write"
	UsageRead      Scope = "usage:read"
	AuditRead      Scope = "audit:read"
	BillingWrite   Scope = "billing:write"
)

// AllScopes returns every scope.
func AllScopes() []Scope {
	return []Scope{
		SandboxesRead, SandboxesWrite, SandboxesExec, TemplatesWrite,
		SecretsWrite, EgressWrite, KeysWrite, UsageRead, AuditRead, BillingWrite,
	}
}
