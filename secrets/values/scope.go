package values

import (
	"cmp"

	"paddock/tenants"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// MaxTemplateBytes is the longest template name that a scope may have.
const MaxTemplateBytes = 256

// Scope is whose a secret is. The zero Scope is the whole tenant or, for a key
// that is bound to a subject, that subject.
type Scope struct {
	Template string
	// With Sandbox, Subject must be that sandbox's subject, or empty if it has
	// none. This package does not look the sandbox up.
	Subject string
	Sandbox id.Sandbox
}

// Kind is how narrow a scope is. It is stored, so a value never changes.
type Kind string

// The kinds, narrowest first.
const (
	OfSandbox  Kind = "sandbox"
	OfSubject  Kind = "subject"
	OfTemplate Kind = "template"
	OfTenant   Kind = "tenant"
)

// Kind returns the scope's kind.
func (s Scope) Kind() Kind {
	switch {
	case s.Sandbox != "":
		return OfSandbox
	case s.Subject != "":
		return OfSubject
	case s.Template != "":
		return OfTemplate
	default:
		return OfTenant
	}
}

func (s Scope) owner() string { return cmp.Or(string(s.Sandbox), s.Subject, s.Template) }

// target names a secret in the audit log, which has the subject already.
func (s Scope) target(name string) string {
	if kind := s.Kind(); kind == OfSandbox || kind == OfTemplate {
		return string(kind) + "/" + s.owner() + "/" + name
	}
	return name
}

// within checks the scope against its caller, and fills in a bound one's subject.
func (s Scope) within(caller tenants.Caller) (Scope, error) {
	switch {
	case s.Template != "" && (s.Subject != "" || s.Sandbox != ""):
		return s, fault.Invalidf("a secret has one scope: give a template, a subject or a sandbox")
	case s.Template != "" && caller.Subject != "":
		return s, fault.New(fault.Forbidden, "wrong_subject", "this key is bound to the subject %q and cannot reach a template's secrets", caller.Subject)
	case s.Sandbox != "" && (!s.Sandbox.Valid() || caller.Subject != "" && s.Subject != caller.Subject):
		return s, fault.Missing("sandbox")
	}
	var err error
	s.Subject, err = caller.ResolveSubject(s.Subject)
	return s, cmp.Or(err, tenants.CheckName("template", s.Template, MaxTemplateBytes))
}
