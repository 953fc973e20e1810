package api

import (
	"context"

	"paddock/api/wire"
	"paddock/secrets/values"
	"paddock/tenants/id"
)

// SecretScope says whose a secret is. With none of these it is the tenant's, or a bound key's subject's.
type SecretScope struct {
	Sandbox  id.Sandbox `query:"sandbox_id"`
	Subject  string     `query:"subject"`
	Template string     `query:"template"`
}

func (in SecretScope) scope() values.Scope {
	return values.Scope{Sandbox: in.Sandbox, Subject: in.Subject, Template: in.Template}
}

// InSecret is the parameters of every route about one secret.
type InSecret struct {
	Name string `path:"name"`
	SecretScope
}

func (s *server) secretRoutes() {
	route(s, "PUT /v1/secrets/{name}", "putSecret", "Store a secret, or its next version", s.putSecret)
	route(s, "DELETE /v1/secrets/{name}", "deleteSecret", "Delete the secret of exactly this scope", s.deleteSecret)
	route(s, "GET /v1/secrets", "listSecrets", "List secrets, without their values", s.listSecrets)
}

func (s *server) putSecret(ctx context.Context, in *struct {
	InSecret
	Body wire.PutSecret
},
) (*body[wire.Secret], error) {
	spec := values.Spec{Scope: in.scope(), Value: values.NewValue(in.Body.Value), Hosts: orZero(in.Body.Hosts), ExpiresAt: in.Body.ExpiresAt}
	if grant := in.Body.OAuth; grant != nil {
		spec.OAuth = &values.OAuth{
			TokenURL: grant.TokenURL, ClientID: grant.ClientID, ClientSecret: values.NewValue(grant.ClientSecret),
			RefreshToken: values.NewValue(grant.RefreshToken), SecretInBody: grant.SecretInBody,
		}
	}
	return answer(secretOnWire)(s.Outbound.PutSecret(ctx, callerOf(ctx), in.Name, spec))
}

func (s *server) deleteSecret(ctx context.Context, in *InSecret) (*struct{}, error) {
	return nil, s.Outbound.DeleteSecret(ctx, callerOf(ctx), in.Name, in.scope())
}

func (s *server) listSecrets(ctx context.Context, in *struct {
	SecretScope
	Paging
},
) (*body[wire.List[wire.Secret]], error) {
	return answerPage(secretOnWire)(s.Outbound.ListSecrets(ctx, callerOf(ctx), in.scope(), in.request()))
}

func secretOnWire(secret values.Secret) wire.Secret {
	return wire.Secret{
		Name: secret.Name, Scope: string(secret.Scope.Kind()), SandboxID: orNull(secret.Scope.Sandbox), Subject: secret.Scope.Subject,
		Template: secret.Scope.Template, Version: secret.Version, Hosts: asStrings(secret.Hosts), OAuth: secret.OAuth,
		ExpiresAt: inUTC(secret.ExpiresAt), CreatedAt: secret.CreatedAt.UTC(), UpdatedAt: secret.UpdatedAt.UTC(), LastUsedAt: inUTC(secret.LastUsedAt),
	}
}
