-- name: GetOperation :one
SELECT * FROM operations WHERE id = $1;

-- name: LockOperation :one
SELECT * FROM operations WHERE id = $1 FOR NO KEY UPDATE;

-- name: OpenOperation :one
SELECT * FROM operations WHERE sandbox_id = $1 AND ended_at IS NULL FOR NO KEY UPDATE;

-- name: SaveOperation :exec
INSERT INTO operations (
    id, tenant_id, subject, sandbox_id, kind, caller, params, source_snapshot_id, target_snapshot_id, outcome, created_at, ended_at, retry_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, now() + make_interval(secs => sqlc.arg(retry_seconds)::float8))
ON CONFLICT (id) DO UPDATE SET
    source_snapshot_id = excluded.source_snapshot_id, target_snapshot_id = excluded.target_snapshot_id,
    params = excluded.params, outcome = excluded.outcome, ended_at = excluded.ended_at;

-- name: ClaimOperations :many
UPDATE operations SET retry_at = now() + make_interval(secs => sqlc.arg(retry_seconds)::float8)
WHERE id IN (
    SELECT o.id FROM operations o WHERE o.ended_at IS NULL AND o.retry_at <= now()
    ORDER BY o.retry_at LIMIT sqlc.arg(batch) FOR NO KEY UPDATE SKIP LOCKED)
RETURNING *;

-- name: PruneOperations :execrows
DELETE FROM operations WHERE id IN (
    SELECT o.id FROM operations o WHERE o.ended_at < sqlc.arg(before)::timestamptz LIMIT sqlc.arg(batch));
