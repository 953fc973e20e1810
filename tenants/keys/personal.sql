-- name: HoldMember :one
SELECT id FROM members WHERE id = @id AND removed_at IS NULL FOR SHARE;

-- name: CountPersonal :one
SELECT count(*) FROM api_keys WHERE member_id = @member_id AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > now());

-- name: ListPersonal :many
SELECT * FROM api_keys
WHERE member_id = @member_id AND (created_at, id) < (@before_time::timestamptz, @before_id::text)
ORDER BY created_at DESC, id DESC
LIMIT @size;

-- name: RevokePersonal :one
UPDATE api_keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = @id AND member_id = @member_id RETURNING *;

-- name: RevokeBeyond :many
UPDATE api_keys SET revoked_at = now()
WHERE member_id = @member_id AND revoked_at IS NULL AND NOT scopes <@ @keep::text[]
RETURNING id, subject;
