-- name: InsertPerson :one
INSERT INTO people (id, email, name, password_hash) VALUES (@id, @email, @name, @password_hash)
ON CONFLICT (email) DO NOTHING
RETURNING *;

-- name: PersonByEmail :one
SELECT * FROM people WHERE email = @email;

-- name: LockPerson :one
SELECT * FROM people WHERE id = @id FOR NO KEY UPDATE;

-- name: SetPassword :one
UPDATE people SET password_hash = @password_hash WHERE email = @email RETURNING id;

-- name: RenamePerson :exec
WITH memberships AS (UPDATE members SET name = @name WHERE person_id = @person_id)
UPDATE people SET name = @name WHERE people.id = @person_id;

-- name: InsertLink :exec
INSERT INTO account_links (hash, purpose, email, expires_at) VALUES (@hash, @purpose, @email, now() + make_interval(secs => @seconds));

-- name: LinkAddress :one
SELECT email FROM account_links WHERE hash = @hash AND purpose = @purpose AND expires_at > now();

-- name: UseLink :one
DELETE FROM account_links WHERE hash = @hash AND purpose = @purpose AND expires_at > now() RETURNING email;

-- name: DeleteLinks :exec
DELETE FROM account_links WHERE email = @email;

-- name: InsertSignIn :exec
INSERT INTO sign_ins (id, hash, person_id, member_id, ip, user_agent, expires_at)
VALUES (@id, @hash, @person_id, @member_id, @ip, @user_agent, now() + make_interval(secs => coalesce(
    (SELECT c.max_age_seconds FROM sso_connections c JOIN members m USING (tenant_id) WHERE m.id = @member_id)::float8, @seconds::float8)));

-- name: TrimSignIns :exec
DELETE FROM sign_ins WHERE id IN (
    SELECT old.id FROM sign_ins old WHERE old.person_id = @person_id OR old.member_id = @member_id ORDER BY old.seen_at DESC OFFSET @keep);

-- One that came through a provider lasts only while its member, that provider and the team's maximum age allow.
-- name: FindSignIn :one
SELECT s.id, s.person_id, s.member_id, s.seen_at,
       coalesce(p.email, m.email)::text AS email, coalesce(p.name, m.name)::text AS name,
       coalesce(p.password_hash <> '', false)::bool AS has_password,
       EXISTS (SELECT FROM operators o WHERE o.email = p.email) AS operator
FROM sign_ins s
LEFT JOIN people p ON p.id = s.person_id
LEFT JOIN members m ON m.id = s.member_id AND m.removed_at IS NULL
LEFT JOIN sso_connections c ON c.tenant_id = m.tenant_id AND c.issuer = m.sso_issuer AND c.issuer_since <= s.created_at
WHERE s.hash = @hash AND s.expires_at > now()
  AND (p.id IS NOT NULL OR s.created_at + make_interval(secs => c.max_age_seconds) > now());

-- name: NoteSeen :exec
UPDATE sign_ins SET seen_at = now() WHERE id = @id;

-- name: ListSignIns :many
SELECT s.id, s.member_id, s.ip, s.user_agent, s.created_at, s.seen_at FROM sign_ins s
WHERE s.expires_at > now() AND (s.person_id = @person_id OR s.member_id = @member_id
    OR s.member_id = ANY (ARRAY(SELECT m.id FROM members m WHERE m.removed_at IS NULL AND m.person_id = @person_id)))
ORDER BY s.seen_at DESC;

-- name: EndSignIn :exec
DELETE FROM sign_ins WHERE id = @id;

-- name: EndOtherSignIns :many
DELETE FROM sign_ins s
WHERE s.id <> @keep::text AND (s.person_id = @person_id OR s.member_id = ANY (ARRAY(SELECT m.id FROM members m WHERE m.person_id = @person_id)))
RETURNING s.id;

-- name: CountAttempt :one
INSERT INTO throttles AS t (hash, count, resets_at) VALUES (@hash, 1, now() + make_interval(secs => @seconds))
ON CONFLICT (hash) DO UPDATE SET
    count = CASE WHEN t.resets_at > now() THEN t.count + 1 ELSE 1 END,
    resets_at = CASE WHEN t.resets_at > now() THEN t.resets_at ELSE excluded.resets_at END
RETURNING count, resets_at;

-- name: RefundAttempt :exec
UPDATE throttles SET count = count - 1 WHERE hash = @hash AND count > 0;

-- name: ClearAttempts :exec
DELETE FROM throttles WHERE hash = @hash;

-- name: AddOperator :exec
INSERT INTO operators (email) VALUES (@email) ON CONFLICT DO NOTHING;

-- name: RemoveOperator :one
DELETE FROM operators WHERE email = @email RETURNING email;

-- name: ListOperators :many
SELECT email FROM operators ORDER BY email;

-- name: Prune :exec
WITH s AS (DELETE FROM sign_ins WHERE sign_ins.expires_at < now()),
     l AS (DELETE FROM account_links WHERE account_links.expires_at < now()),
     i AS (DELETE FROM invitations WHERE invitations.expires_at < now())
DELETE FROM throttles WHERE resets_at < now();
