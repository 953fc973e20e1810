-- name: GetOperation :one
SELECT * FROM operations WHERE id = $1;

-- name: LockOperation :one
SELECT * FROM operations WHERE id = $1 FOR NO KEY UPDATE;

-- name: OpenOperation :one
SELECT * FROM operations WHERE sandbox_id = $1 AND ended_at IS NULL FOR NO KEY UPDATE;

-- name: InsertOperation :exec
INSERT INTO operations (
    id, tenant_id, subject, sandbox_id, kind, caller, params, source_snapshot_id, target_snapshot_id, outcome, created_at, ended_at, retry_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, now() + make_interval(secs => sqlc.arg(retry_seconds)::float8));

-- name: UpdateOperation :exec
UPDATE operations SET source_snapshot_id = $2, target_snapshot_id = $3, params = $4, outcome = $5, ended_at = $6 WHERE id = $1;

-- name: LockJob :one
-- Rows are locked in the order of the clauses.
SELECT sqlc.embed(s), sqlc.embed(o) FROM sandboxes s, operations o WHERE s.id = sqlc.arg(sandbox) AND o.id = sqlc.arg(operation)
FOR NO KEY UPDATE OF s FOR NO KEY UPDATE OF o;

-- name: ClaimOperations :many
UPDATE operations SET retry_at = now() + make_interval(secs => sqlc.arg(retry_seconds)::float8)
WHERE id IN (
    SELECT o.id FROM operations o WHERE o.ended_at IS NULL AND o.retry_at <= now()
    ORDER BY o.retry_at LIMIT sqlc.arg(batch) FOR NO KEY UPDATE SKIP LOCKED)
RETURNING *;

-- name: PruneOperations :execrows
DELETE FROM operations WHERE id IN (
    SELECT o.id FROM operations o WHERE o.ended_at < sqlc.arg(before)::timestamptz LIMIT sqlc.arg(batch));
