package client

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"unicode/utf8"

	"paddock/api/wire"
)

// SecretScope says whose a secret is. With no field set it is the tenant's, or
// that of the subject to which the key is bound.
type SecretScope struct {
	SandboxID string
	Subject   string
	Template  string
}

func (s SecretScope) apply(r request) request {
	return r.with("sandbox_id", s.SandboxID).with("subject", s.Subject).with("template", s.Template)
}

// PutSecret stores a secret, or its next version.
func (c *Client) PutSecret(ctx context.Context, name string, scope SecretScope, secret wire.PutSecret) (wire.Secret, error) {
	grant := secret.OAuth
	// JSON would replace the stray bytes, and nobody could read the value back to see it.
	if !utf8.ValidString(secret.Value) || grant != nil && (!utf8.ValidString(grant.ClientSecret) || !utf8.ValidString(grant.RefreshToken)) {
		return wire.Secret{}, errors.New("a secret must be text in UTF-8")
	}
	return call[wire.Secret](ctx, c, scope.apply(newRequest(http.MethodPut, secret, "secrets", name)))
}

// Secrets lists secrets, without their values: those of one scope, or with no field set all that the key may see.
func (c *Client) Secrets(ctx context.Context, scope SecretScope) iter.Seq2[wire.Secret, error] {
	return list[wire.Secret](ctx, c, scope.apply(get("secrets")), "cursor")
}

// DeleteSecret deletes the secret of exactly this scope.
func (c *Client) DeleteSecret(ctx context.Context, name string, scope SecretScope) error {
	return c.send(ctx, scope.apply(remove("secrets", name)))
}
