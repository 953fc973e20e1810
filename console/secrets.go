package console

import (
	"time"

	"paddock/secrets/values"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/members"
	"paddock/web"
)

func (s *server) secretRoutes() {
	s.team("GET /secrets", members.Developer, s.listSecrets)
	s.team("POST /secrets", members.Developer, s.putSecret).orShow(s.listSecrets)
	s.team("POST /secrets/delete", members.Developer, s.deleteSecret).orShow(s.listSecrets)
}

func (s *server) listSecrets(v *visit) error {
	page, err := s.Outbound.ListSecrets(v.ctx, v.caller, values.Scope{}, v.pageRequest())
	if err != nil {
		return err
	}
	return v.page(web.SecretsPage(web.Secrets{
		Rows: each(page.Items, secretRow), Paging: v.paging(v.path("/secrets"), page.Next), Form: v.formNamed("secret"), Refusal: v.refusal(),
	}))
}

func secretRow(secret values.Secret) web.SecretRow {
	owners := map[values.Kind]string{values.OfSandbox: string(secret.Scope.Sandbox), values.OfSubject: secret.Scope.Subject, values.OfTemplate: secret.Scope.Template}
	return web.SecretRow{
		Name: secret.Name, Scope: string(secret.Scope.Kind()), Owner: owners[secret.Scope.Kind()], Hosts: secret.Hosts, Version: secret.Version,
		OAuth: secret.OAuth, Updated: secret.UpdatedAt, Used: orNever(secret.LastUsedAt), Expires: orNever(secret.ExpiresAt),
	}
}

// secretScope refuses a scope and an owner that disagree, since a guess could give a secret to too many.
func (v *visit) secretScope() (values.Scope, error) {
	kind, owner := values.Kind(v.value("scope")), v.text("owner")
	scope, known := map[values.Kind]values.Scope{
		values.OfTenant: {}, values.OfTemplate: {Template: owner}, values.OfSubject: {Subject: owner}, values.OfSandbox: {Sandbox: id.Sandbox(owner)},
	}[kind]
	switch {
	case !known:
		return scope, fault.Invalidf("choose whom the secret is for")
	case kind == values.OfTenant && owner != "":
		return scope, fault.Invalidf("choose whether %.64q is a template, a subject or a sandbox, or clear it for the whole team", owner)
	case kind != values.OfTenant && owner == "":
		return scope, fault.Invalidf("say which %s the secret is for", kind)
	}
	return scope, nil
}

func (s *server) putSecret(v *visit) (err error) {
	spec := values.Spec{Value: values.NewValue(v.r.PostForm.Get("value"))}
	if spec.Scope, err = v.secretScope(); err != nil {
		return err
	}
	if hosts := words(v.value("hosts")); len(hosts) > 0 { // none keeps the last version's
		spec.Hosts = hosts
	}
	if v.text("expires") != "" {
		expires, err := time.Parse(time.DateOnly, v.text("expires"))
		if err != nil {
			return fault.Invalidf("give the day on which it expires as YYYY-MM-DD")
		}
		spec.ExpiresAt = &expires
	}
	secret, err := s.Outbound.PutSecret(v.ctx, v.caller, v.text("name"), spec)
	if err != nil {
		return err
	}
	return v.done(v.path("/secrets"), "The secret "+secret.Name+" is saved, and in force.")
}

func (s *server) deleteSecret(v *visit) error {
	scope, err := v.secretScope()
	if err != nil {
		return err
	}
	if err := s.Outbound.DeleteSecret(v.ctx, v.caller, v.value("name"), scope); err != nil {
		return err
	}
	return v.done(v.path("/secrets"), "The secret is deleted.")
}
