-- name: LockTeam :exec
SELECT pg_advisory_xact_lock(hashtextextended('members ' || @tenant::text, 0));

-- name: InsertTeam :one
INSERT INTO tenants (id, name, plan) VALUES (@id, @name, @plan) ON CONFLICT (name) DO NOTHING RETURNING id;

-- name: RenameTeam :one
UPDATE tenants t SET name = @name
WHERE t.id = @id AND NOT EXISTS (SELECT FROM tenants other WHERE other.name = @name AND other.id <> t.id)
RETURNING t.id;

-- name: TeamName :one
SELECT name FROM tenants WHERE id = @id;

-- name: FindTeam :one
SELECT id FROM tenants WHERE id = @tenant::text OR name = @tenant::text ORDER BY id = @tenant::text DESC LIMIT 1;

-- name: ListTeams :many
SELECT t.id, t.name, t.plan, m.role FROM members m JOIN tenants t ON t.id = m.tenant_id JOIN quotas q ON q.tenant_id = t.id
WHERE m.removed_at IS NULL AND (m.person_id = @person_id OR m.id = @member_id) AND 'closing' <> ALL (q.holds)
ORDER BY lower(t.name);

-- name: OpenTeam :one
SELECT m.id, m.role, t.name, t.plan, q.holds, EXISTS (SELECT FROM sso_connections c WHERE c.tenant_id = t.id AND c.enforced) AS enforced
FROM members m JOIN tenants t ON t.id = m.tenant_id JOIN quotas q ON q.tenant_id = t.id
WHERE m.tenant_id = @tenant_id AND m.removed_at IS NULL AND (m.person_id = @person_id OR m.id = @member_id);

-- name: CountOwned :one
SELECT count(*) FROM members WHERE person_id = @person_id AND role = 'owner' AND removed_at IS NULL;

-- name: InsertMember :one
INSERT INTO members (id, tenant_id, person_id, sso_issuer, sso_subject, email, name, role)
VALUES (@id, @tenant_id, @person_id, @sso_issuer, @sso_subject, @email, @name, @role)
RETURNING *;

-- name: GetMember :one
SELECT * FROM members WHERE id = @id AND removed_at IS NULL;

-- name: LiveMember :one
SELECT m.tenant_id, m.role, q.holds FROM members m JOIN quotas q USING (tenant_id) WHERE m.id = @id AND m.removed_at IS NULL;

-- name: ListMembers :many
SELECT * FROM members WHERE removed_at IS NULL ORDER BY lower(name), id;

-- name: MemberEmails :many
SELECT id, email FROM members WHERE id = ANY (@ids::text[]);

-- name: OwnerEmails :many
SELECT email FROM members WHERE tenant_id = @tenant_id AND role = 'owner' AND removed_at IS NULL ORDER BY email;

-- name: SetRole :exec
UPDATE members SET role = @role WHERE id = @id;

-- name: RemoveMember :exec
WITH offers AS (DELETE FROM invitations i WHERE i.email = @email)
UPDATE members m SET removed_at = now() WHERE m.id = @id;

-- name: Room :one
SELECT count(*) AS members, coalesce(bool_or(m.email = @email AND m.person_id IS NOT NULL), false)::bool AS has_account,
       (SELECT count(*) FROM invitations i WHERE i.tenant_id = @tenant_id AND i.email <> @email AND i.expires_at > now()) AS invitations
FROM members m WHERE m.tenant_id = @tenant_id AND m.removed_at IS NULL;

-- name: MemberByIdentity :one
SELECT * FROM members WHERE tenant_id = @tenant_id AND sso_issuer = @sso_issuer AND sso_subject = @sso_subject AND removed_at IS NULL;

-- Members whom only a former provider knew do not stand in the way.
-- name: History :one
SELECT coalesce(bool_or(removed_at IS NULL AND person_id IS NOT NULL), false)::bool AS has_account,
       coalesce(bool_or(removed_at IS NULL AND sso_issuer = @sso_issuer), false)::bool AS present,
       coalesce(bool_or(removed_at IS NOT NULL), false)::bool AS removed
FROM members WHERE tenant_id = @tenant_id AND (email = @email OR (sso_issuer = @sso_issuer AND sso_subject = @sso_subject));

-- name: ConnectMember :one
WITH former AS (DELETE FROM sign_ins s WHERE s.member_id = @id)
UPDATE members m SET sso_issuer = @sso_issuer, sso_subject = @sso_subject
WHERE m.id = @id AND m.tenant_id = @tenant_id AND m.email = @email AND m.removed_at IS NULL
RETURNING m.*;

-- name: AdoptMember :one
UPDATE members m SET person_id = @person_id, role = @role, sso_issuer = '', sso_subject = ''
WHERE m.id = (SELECT known.id FROM members known
    WHERE known.tenant_id = @tenant_id AND known.email = @email AND known.removed_at IS NULL
    ORDER BY known.person_id IS NULL, known.created_at DESC LIMIT 1) AND m.person_id IS NULL
RETURNING m.*;

-- name: PutInvitation :exec
INSERT INTO invitations (id, tenant_id, email, role, hash, member_id, expires_at)
VALUES (@id, @tenant_id, @email, @role, @hash, @member_id, now() + make_interval(secs => @seconds))
ON CONFLICT (tenant_id, email) DO UPDATE SET
    role = excluded.role, hash = excluded.hash, member_id = excluded.member_id, created_at = now(), expires_at = excluded.expires_at;

-- name: ListInvitations :many
SELECT * FROM invitations WHERE expires_at > now() ORDER BY created_at DESC;

-- name: FindInvitation :one
SELECT i.tenant_id, i.email, i.role, t.name,
       EXISTS (SELECT FROM people p WHERE p.email = i.email) AS has_account,
       EXISTS (SELECT FROM sso_connections c JOIN sso_domains d USING (tenant_id)
               WHERE c.tenant_id = t.id AND c.tested_at IS NOT NULL AND d.proven_at IS NOT NULL
                 AND d.domain = split_part(i.email, '@', 2) AND i.role <> 'owner') AS sso
FROM invitations i JOIN tenants t ON t.id = i.tenant_id
WHERE i.hash = @hash AND i.expires_at > now();

-- name: UseInvitation :one
DELETE FROM invitations WHERE hash = @hash AND expires_at > now() RETURNING role;

-- A provider's word cannot make an owner.
-- name: UseInvitationFor :one
DELETE FROM invitations WHERE tenant_id = @tenant_id AND email = @email AND role <> 'owner' AND expires_at > now() RETURNING role;

-- name: DeleteInvitation :one
DELETE FROM invitations WHERE id = @id RETURNING *;

-- name: WithdrawInvitations :exec
DELETE FROM invitations WHERE member_id = @member_id AND role <> ALL (@keep::text[]);
