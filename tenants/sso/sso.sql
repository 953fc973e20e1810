-- name: Lock :exec
SELECT pg_advisory_xact_lock(hashtextextended('sso ' || @tenant::text, 0));

-- name: Get :one
SELECT * FROM sso_connections;

-- name: PutProvider :exec
INSERT INTO sso_connections AS c (tenant_id, revision, issuer, client_id, sealed_secret, extra_scopes)
VALUES (@tenant_id, @revision, @issuer, @client_id, @sealed_secret, coalesce(@extra_scopes::text[], '{}'))
ON CONFLICT (tenant_id) DO UPDATE SET
    revision = excluded.revision, issuer = excluded.issuer, client_id = excluded.client_id,
    sealed_secret = excluded.sealed_secret, extra_scopes = excluded.extra_scopes,
    issuer_since = CASE WHEN c.issuer = excluded.issuer THEN c.issuer_since ELSE now() END,
    tested_at = CASE WHEN (c.issuer, c.client_id) = (excluded.issuer, excluded.client_id) THEN c.tested_at END;

-- name: SetRules :exec
UPDATE sso_connections SET groups_claim = @groups_claim, group_roles = @group_roles, default_role = @default_role, max_age_seconds = @max_age_seconds;

-- name: SetEnforced :exec
UPDATE sso_connections SET enforced = @enforced;

-- name: NoteTested :exec
UPDATE sso_connections SET tested_at = now() WHERE revision = @revision;

-- name: Delete :exec
DELETE FROM sso_connections;

-- name: ListDomains :many
SELECT * FROM sso_domains ORDER BY domain;

-- name: AddDomain :exec
INSERT INTO sso_domains (tenant_id, domain, token) VALUES (@tenant_id, @domain, @token) ON CONFLICT DO NOTHING;

-- name: ProveDomain :execrows
UPDATE sso_domains SET proven_at = now() WHERE domain = @domain AND token = @token;

-- name: RemoveDomain :exec
DELETE FROM sso_domains WHERE domain = @domain;

-- name: TeamsFor :many
SELECT t.id, t.name FROM tenants t JOIN sso_connections c ON c.tenant_id = t.id JOIN sso_domains d ON d.tenant_id = t.id
WHERE d.domain = @domain AND d.proven_at IS NOT NULL AND c.tested_at IS NOT NULL
ORDER BY d.proven_at DESC LIMIT 50;

-- name: TeamName :one
SELECT name FROM tenants WHERE id = @id;
