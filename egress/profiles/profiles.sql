-- name: CountOthers :one
SELECT count(*) FROM egress_profiles WHERE name <> @name;

-- name: Upsert :one
INSERT INTO egress_profiles (tenant_id, name, document) VALUES (@tenant_id, @name, @document)
ON CONFLICT (tenant_id, name) DO UPDATE SET document = excluded.document, updated_at = now()
RETURNING updated_at;

-- name: Get :one
SELECT document, updated_at FROM egress_profiles WHERE name = @name;

-- Keep holds off a profile's deletion until the transaction ends.
-- name: Keep :one
SELECT name FROM egress_profiles WHERE name = @name FOR KEY SHARE;

-- name: Delete :execrows
DELETE FROM egress_profiles WHERE name = @name;

-- name: List :many
SELECT name, document, updated_at FROM egress_profiles ORDER BY name;

-- name: Settings :one
SELECT default_profile, deny FROM egress_settings;

-- name: LockSettings :exec
INSERT INTO egress_settings (tenant_id, default_profile, deny) VALUES (@tenant_id, @default_profile, @deny)
ON CONFLICT (tenant_id) DO UPDATE SET default_profile = egress_settings.default_profile;

-- name: SetSettings :exec
UPDATE egress_settings SET default_profile = @default_profile, deny = @deny;

-- Candidates gives the tenant's default in each of its rows, of which there is
-- always one. With them come the profile that is named, or else the default, and
-- for a search any other that is allowed. None can be deleted until the transaction ends.
-- name: Candidates :many
SELECT d.name::text AS default_profile, coalesce(p.name, '')::text AS name, p.document::jsonb AS document
FROM (SELECT coalesce((SELECT s.default_profile FROM egress_settings s WHERE s.tenant_id = @tenant_id), @first_default::text) AS name) d
LEFT JOIN LATERAL (
    SELECT e.name, CASE WHEN @with_rules::boolean THEN e.document END AS document FROM egress_profiles e
    WHERE e.tenant_id = @tenant_id
      AND (e.name = coalesce(nullif(@name::text, ''), d.name)
        OR (@search::boolean AND (coalesce(cardinality(@allowed::text[]), 0) = 0 OR e.name = ANY (@allowed::text[]))))
    ORDER BY e.name <> d.name, e.name LIMIT @size FOR KEY SHARE
) p ON true;

-- Load is one statement, so that the revision is that of the rules.
-- name: Load :one
SELECT coalesce(r.revision, 0)::bigint AS revision, s.deny, p.document
FROM tenants t
LEFT JOIN egress_revisions r ON r.tenant_id = t.id
LEFT JOIN egress_settings s ON s.tenant_id = t.id
LEFT JOIN egress_profiles p ON p.tenant_id = t.id AND p.name = @name
WHERE t.id = @tenant_id;

-- name: PackageHosts :many
SELECT DISTINCT unnest(package_hosts)::text AS host FROM nodes ORDER BY host;

-- name: Lock :one
SELECT updated_at FROM egress_profiles WHERE name = @name FOR NO KEY UPDATE;
