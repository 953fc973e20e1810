// Package outbound joins egress profiles, secrets and the egress log to the
// sandboxes that they are about. A change made here returns once it is in force.
package outbound

import (
	"cmp"
	"context"
	"slices"

	"paddock/egress/egresslog"
	"paddock/egress/policy"
	"paddock/egress/profiles"
	"paddock/egress/spool"
	"paddock/fleet"
	"paddock/fleet/templates"
	"paddock/secrets/values"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// Service is the way to change what sandboxes may reach. To read, use its parts.
type Service struct {
	DB       *db.DB
	Audit    *audit.Log
	Fleet    *fleet.Service
	Profiles *profiles.Service
	Secrets  *values.Service
	Log      *egresslog.Log
}

// PutProfile stores a profile, in place of any of that name.
func (s *Service) PutProfile(ctx context.Context, caller tenants.Caller, name string, profile policy.Profile) (profiles.Named, error) {
	named, err := s.Profiles.Put(ctx, caller, name, profile)
	if err != nil {
		return named, err
	}
	return named, s.Fleet.EnforceEgress(ctx, caller.Tenant, "", "")
}

// SetSettings changes the tenant's default profile, for new sandboxes, or its deny list, for all.
func (s *Service) SetSettings(ctx context.Context, caller tenants.Caller, change profiles.Settings) (profiles.Settings, error) {
	settings, err := s.Profiles.SetSettings(ctx, caller, change)
	if err != nil || change.Deny == nil {
		return settings, err
	}
	return settings, s.Fleet.EnforceEgress(ctx, caller.Tenant, "", "")
}

const actionPutSecret = "secret.put"

// PutSecret stores a secret, or its next version.
func (s *Service) PutSecret(ctx context.Context, caller tenants.Caller, name string, spec values.Spec) (secret values.Secret, err error) {
	if spec.Scope, err = s.complete(ctx, caller, actionPutSecret, name, spec.Scope); err != nil {
		return secret, err
	}
	if secret, err = s.Secrets.Put(ctx, caller, name, spec); err != nil {
		return secret, err
	}
	return secret, s.Fleet.EnforceEgress(ctx, caller.Tenant, spec.Scope.Subject, spec.Scope.Sandbox)
}

// DeleteSecret removes the secret of that name in exactly that scope.
func (s *Service) DeleteSecret(ctx context.Context, caller tenants.Caller, name string, scope values.Scope) (err error) {
	if scope, err = s.complete(ctx, caller, "secret.delete", name, scope); err != nil {
		return err
	}
	// If it is gone already, this may be the repeat of a call that no worker confirmed.
	if err = s.Secrets.Delete(ctx, caller, name, scope); err != nil && !fault.Is(err, fault.NotFound) {
		return err
	}
	return cmp.Or(s.Fleet.EnforceEgress(ctx, caller.Tenant, scope.Subject, scope.Sandbox), err)
}

// ListSecrets describes the secrets of a scope, or all that the caller may see.
func (s *Service) ListSecrets(ctx context.Context, caller tenants.Caller, scope values.Scope, page tenants.PageRequest) (tenants.Page[values.Secret], error) {
	scope, err := s.complete(ctx, caller, "secret.list", "", scope)
	if err != nil {
		return tenants.Page[values.Secret]{}, err
	}
	return s.Secrets.List(ctx, caller, scope, page)
}

// complete checks that a scope's template or sandbox exists, and adds a sandbox's subject.
func (s *Service) complete(ctx context.Context, caller tenants.Caller, action, target string, scope values.Scope) (_ values.Scope, err error) {
	if err := s.Audit.Require(ctx, caller, tenants.SecretsWrite, action, target); err != nil {
		return scope, err
	}
	// A deleted template's secrets can still be listed and deleted.
	if scope.Template != "" && (action == actionPutSecret || templates.CheckName(scope.Template) != nil) {
		if err := templates.RequireName(ctx, s.DB, caller.Tenant, scope.Template); err != nil {
			return scope, s.Audit.Refused(ctx, caller, action, target, err)
		}
	}
	if scope.Sandbox == "" {
		return scope, nil
	}
	caller.Scopes = []tenants.Scope{tenants.SandboxesRead} // only its subject is read
	sb, err := s.Fleet.Sandbox(ctx, caller, scope.Sandbox)
	if err == nil && scope.Subject != "" && scope.Subject != sb.Subject {
		err = s.Audit.Refused(ctx, caller, action, target, fault.Invalidf("the sandbox has another subject"))
	}
	scope.Subject = sb.Subject
	return scope, err
}

// Suggest drafts the tightest profile that allows what a sandbox has done.
// partial says that it did more than could be taken in.
func (s *Service) Suggest(ctx context.Context, caller tenants.Caller, sandbox id.Sandbox) (draft policy.Profile, partial bool, err error) {
	if _, err := s.Fleet.Sandbox(ctx, caller, sandbox); err != nil {
		return draft, false, err
	}
	observed, partial, err := s.Log.Observed(ctx, caller, sandbox)
	return policy.Suggest(observed), partial, err
}

// Resolve returns a secret for a worker's gateway: only for a sandbox that is
// placed on that node, and only one that its rules refer to.
func (s *Service) Resolve(ctx context.Context, node id.Node, sandbox id.Sandbox, ref policy.SecretRef) (values.Resolved, error) {
	sb, err := s.Fleet.PlacedOn(ctx, node, sandbox)
	if err != nil {
		return values.Resolved{}, err
	}
	effective, err := profiles.Load(ctx, s.DB.System(), sb.Tenant, sb.Egress)
	if err != nil {
		return values.Resolved{}, err
	}
	if !slices.Contains(effective.Profile.Secrets(), ref) {
		return values.Resolved{}, fault.New(fault.Forbidden, "secret_not_in_rules", "the sandbox's rules do not refer to that secret")
	}
	return s.Secrets.Resolve(ctx, values.Holder{Tenant: sb.Tenant, Subject: sb.Subject, Template: sb.Template, Sandbox: sb.ID}, ref.Name, ref.SubjectOnly)
}

// Record adds a worker's entries to their tenants' logs. They may come after
// their sandbox has left that worker. Those of one that was never there, or is erased, are dropped.
func (s *Service) Record(ctx context.Context, node id.Node, entries []spool.Entry) error {
	var sandboxes []string
	for _, entry := range entries {
		if entry.Sandbox.Valid() {
			sandboxes = append(sandboxes, string(entry.Sandbox))
		}
	}
	owners, err := s.Fleet.Owners(ctx, node, sandboxes)
	if err != nil {
		return err
	}
	var owned []egresslog.Entry
	for _, entry := range entries {
		if sb, known := owners[entry.Sandbox]; known {
			owned = append(owned, egresslog.Entry{Entry: entry, Tenant: sb.Tenant, Subject: sb.Subject, Template: sb.Template})
		}
	}
	return s.Log.Append(ctx, owned)
}
