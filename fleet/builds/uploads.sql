-- name: UseUpload :one
UPDATE build_uploads SET used_at = now() WHERE hash = sqlc.arg(hash)::text RETURNING id, sha256, bytes;

-- name: InsertUpload :exec
INSERT INTO build_uploads (id, tenant_id) VALUES ($1, $2);

-- name: GrowUpload :one
-- The totals are from before this part.
WITH grown AS (UPDATE build_uploads u SET bytes = u.bytes + sqlc.arg(more)::bigint, used_at = now() WHERE u.id = sqlc.arg(upload))
SELECT count(*)::bigint AS uploads, coalesce(sum(bytes), 0)::bigint AS bytes FROM build_uploads;

-- name: UnnameUpload :exec
UPDATE build_uploads SET hash = NULL WHERE hash = sqlc.arg(hash)::text;

-- name: NameUpload :execrows
UPDATE build_uploads SET hash = sqlc.arg(hash)::text, sha256 = sqlc.arg(sha256), used_at = now() WHERE id = sqlc.arg(upload);

-- name: DeleteUpload :exec
DELETE FROM build_uploads WHERE id = $1;

-- name: EvictUploads :exec
-- What was used in the last hour may be about to start a build.
DELETE FROM build_uploads u
WHERE u.used_at < now() - interval '1 hour' AND NOT EXISTS (SELECT FROM builds b WHERE b.ended_at IS NULL AND u.id = ANY (b.upload_ids))
  AND (u.hash IS NULL OR u.used_at < now() - make_interval(secs => sqlc.arg(keep_seconds)::float8) OR u.id IN (
    SELECT ranked.id FROM (
        SELECT a.id, sum(a.bytes) OVER newer AS bytes, count(*) OVER newer AS uploads FROM build_uploads a
        WINDOW newer AS (PARTITION BY a.tenant_id ORDER BY a.used_at DESC, a.id)
    ) AS ranked WHERE ranked.bytes > sqlc.arg(keep_bytes)::bigint OR ranked.uploads > sqlc.arg(keep_uploads)::bigint));
