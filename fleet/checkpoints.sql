-- name: InsertCheckpoint :exec
INSERT INTO checkpoints (id, tenant_id, subject, sandbox_id, name, rolling, template, env, snapshot_id, created_at, disk_only)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11);

-- name: GetCheckpoint :one
SELECT * FROM checkpoints WHERE id = $1;

-- name: PinCheckpoint :one
SELECT * FROM checkpoints WHERE id = $1 FOR KEY SHARE;

-- name: ListCheckpoints :many
SELECT * FROM checkpoints
WHERE sqlc.arg(sandbox)::text IN ('', sandbox_id) AND sqlc.arg(subject)::text IN ('', subject)
  AND (created_at, id) < (sqlc.arg(before_time)::timestamptz, sqlc.arg(before_id)::text)
ORDER BY created_at DESC, id DESC LIMIT sqlc.arg(fetch_rows);

-- name: CountKeptCheckpoints :one
SELECT count(*) FROM checkpoints WHERE sandbox_id = $1 AND NOT rolling;

-- name: RollingCheckpoints :many
SELECT id, created_at FROM checkpoints WHERE sandbox_id = $1 AND rolling ORDER BY created_at DESC;

-- name: DeleteCheckpoint :one
DELETE FROM checkpoints WHERE id = $1 RETURNING subject;

-- name: DeleteSubjectCheckpoints :exec
DELETE FROM checkpoints WHERE subject = $1 AND subject <> '';
