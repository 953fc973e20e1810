-- name: CountOthers :one
SELECT count(*) FROM secrets WHERE scope = @scope AND owner = @owner AND name <> @name;

-- name: RegisterValue :exec
INSERT INTO secret_values (id, tenant_id, holder, held_until)
VALUES (@id, @tenant_id, @id, now() + make_interval(secs => @seconds));

-- name: Upsert :one
INSERT INTO secrets (id, tenant_id, subject, scope, owner, name, version, value_id, oauth, hosts, expires_at, labels)
VALUES (@value_id, @tenant_id, @subject, @scope, @owner, @name, 1, @value_id, @oauth, coalesce(@hosts::text[], '{}'), @expires_at,
        coalesce(@labels::jsonb, '{}'))
ON CONFLICT (tenant_id, scope, owner, name) DO UPDATE
SET version = secrets.version + 1, value_id = excluded.value_id, oauth = excluded.oauth,
    hosts = coalesce(@hosts::text[], secrets.hosts), labels = coalesce(@labels::jsonb, secrets.labels),
    expires_at = excluded.expires_at, updated_at = now()
RETURNING *;

-- name: Get :one
SELECT * FROM secrets WHERE scope = @scope AND owner = @owner AND name = @name;

-- name: Delete :execrows
DELETE FROM secrets WHERE scope = @scope AND owner = @owner AND name = @name;

-- name: List :many
SELECT * FROM secrets
WHERE (created_at, id) < (@before_time::timestamptz, @before_id::text)
  AND (@subject::text = '' OR subject = @subject)
  AND (@scope::text = '' OR (scope = @scope AND owner = @owner))
ORDER BY created_at DESC, id DESC
LIMIT @size;

-- Find takes the scopes and their owners as two lists, narrowest first.
-- name: Find :one
SELECT s.id, s.scope, s.value_id, s.hosts, s.expires_at, (v.parked IS NOT NULL)::boolean AS parked
FROM generate_subscripts(@scopes::text[], 1) AS rank
JOIN secrets s ON s.tenant_id = @tenant_id AND s.scope = (@scopes::text[])[rank] AND s.owner = (@owners::text[])[rank] AND s.name = @name
JOIN secret_values v ON v.id = s.value_id
ORDER BY rank LIMIT 1;

-- NoteUse never waits for another transaction.
-- name: NoteUse :exec
UPDATE secrets SET last_used_at = greatest(last_used_at, @used_at::timestamptz)
WHERE id = (SELECT free.id FROM secrets free WHERE free.id = @id FOR NO KEY UPDATE SKIP LOCKED);

-- The lock keeps each value in use, and so from a sweep, until the copy commits.
-- name: Copy :exec
INSERT INTO secrets (id, tenant_id, subject, scope, owner, name, version, value_id, oauth, hosts, expires_at)
SELECT replace(gen_random_uuid()::text, '-', ''), p.tenant_id, p.subject, p.scope, @child::text, p.name, p.version,
       p.value_id, p.oauth, p.hosts, p.expires_at
FROM secrets p WHERE p.scope = 'sandbox' AND p.owner = @parent FOR SHARE
ON CONFLICT DO NOTHING;

-- name: DropSandbox :exec
DELETE FROM secrets WHERE scope = 'sandbox' AND owner = @sandbox;

-- Outside a tenant's transaction the setting is unknown, which is an error.
-- name: DropSubject :exec
DELETE FROM secrets WHERE tenant_id = current_setting('paddock.tenant') AND subject = @subject AND subject <> '';

-- name: Hold :one
UPDATE secret_values SET holder = @holder, held_until = now() + make_interval(secs => @seconds), refresh_failure = NULL
WHERE id = @id AND held_until <= now()
RETURNING parked;

-- name: RefreshFailure :one
SELECT refresh_failure FROM secret_values WHERE id = @id;

-- name: Release :execrows
UPDATE secret_values SET held_until = now() + make_interval(secs => @seconds), refresh_failure = @refresh_failure, parked = @parked
WHERE id = @id AND holder = @holder;

-- name: HoldUnused :exec
UPDATE secret_values SET holder = @holder, held_until = now() + make_interval(secs => @seconds)
WHERE id IN (
    SELECT v.id FROM secret_values v
    WHERE v.held_until <= now() AND NOT EXISTS (SELECT FROM secrets s WHERE s.value_id = v.id)
    LIMIT @size FOR NO KEY UPDATE SKIP LOCKED);

-- HeldUnused looks again, since a put may have committed while HoldUnused ran.
-- name: HeldUnused :many
SELECT v.id, v.tenant_id FROM secret_values v
WHERE v.holder = @holder AND NOT EXISTS (SELECT FROM secrets s WHERE s.value_id = v.id);

-- name: LetGo :exec
UPDATE secret_values SET held_until = now() WHERE holder = @holder;

-- name: ForgetValue :exec
DELETE FROM secret_values WHERE id = @id;

-- name: Unpark :exec
UPDATE secret_values SET parked = NULL WHERE id = @id;
