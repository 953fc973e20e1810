package api

import (
	"context"

	"paddock/api/wire"
	"paddock/tenants"
	"paddock/tenants/id"
	"paddock/tenants/keys"
)

type inKey struct {
	ID id.Key `path:"id"`
}

func (s *server) keyRoutes() {
	route(s, "POST /v1/api-keys", "createKey", "Make an API key", s.createKey, creates)
	route(s, "GET /v1/api-keys", "listKeys", "List API keys, newest first", s.listKeys)
	route(s, "GET /v1/api-keys/{id}", "getKey", "Read an API key", s.getKey)
	route(s, "DELETE /v1/api-keys/{id}", "revokeKey", "Revoke an API key, at once", s.revokeKey)
}

func (s *server) createKey(ctx context.Context, in *struct{ Body *wire.CreateKey }) (*body[wire.CreatedKey], error) {
	request := orZero(in.Body)
	spec := keys.Spec{Name: request.Name, Subject: request.Subject, EgressProfiles: request.EgressProfiles, ExpiresAt: request.ExpiresAt}
	if request.Scopes != nil {
		spec.Scopes = convertAll(request.Scopes, func(scope string) tenants.Scope { return tenants.Scope(scope) })
	}
	return answer(func(created keys.Created) wire.CreatedKey {
		return wire.CreatedKey{Key: keyOnWire(created.Key), Secret: created.Secret.Reveal()}
	})(s.Keys.Create(ctx, callerOf(ctx), spec, keyOf(ctx)))
}

func (s *server) listKeys(ctx context.Context, in *SubjectPaging) (*body[wire.List[wire.Key]], error) {
	return answerPage(keyOnWire)(s.Keys.List(ctx, callerOf(ctx), in.Subject, in.request()))
}

func (s *server) getKey(ctx context.Context, in *inKey) (*body[wire.Key], error) {
	return answer(keyOnWire)(s.Keys.Get(ctx, callerOf(ctx), in.ID))
}

func (s *server) revokeKey(ctx context.Context, in *inKey) (*struct{}, error) {
	_, err := s.Keys.Revoke(ctx, callerOf(ctx), in.ID)
	if err == nil {
		s.Standing.KeyRevoked(in.ID)
	}
	return nil, err
}

func keyOnWire(key keys.Key) wire.Key {
	return wire.Key{
		ID: string(key.ID), Name: key.Name, Scopes: asStrings(key.Scopes), Subject: key.Subject, EgressProfiles: asStrings(key.EgressProfiles),
		CreatedAt: key.CreatedAt.UTC(),
		ExpiresAt: inUTC(key.ExpiresAt), LastUsedAt: inUTC(key.LastUsedAt), RevokedAt: inUTC(key.RevokedAt),
	}
}
