-- name: Locate :many
-- One row for the sandbox, or one for each of the port's own setting and the sandbox-wide one.
SELECT s.tenant_id, s.subject, p.port, p.public, p.public_until, p.rewrite_host, p.host_mask, p.nonce
FROM sandboxes s LEFT JOIN previews p ON p.sandbox_id = s.id AND p.port IN (0, sqlc.arg(port)::integer)
WHERE s.id = $1 AND s.state NOT IN ('failed', 'deleted') AND s.labels->>sqlc.arg(build_label)::text IS NULL;

-- name: LockSandbox :one
SELECT subject, state FROM sandboxes WHERE id = $1 FOR NO KEY UPDATE;

-- name: List :many
SELECT * FROM previews WHERE sandbox_id = $1 ORDER BY port;

-- name: Save :one
INSERT INTO previews (sandbox_id, port, tenant_id, subject, public, public_until, rewrite_host, nonce, host_mask)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
ON CONFLICT (sandbox_id, port) DO UPDATE SET public = excluded.public, public_until = excluded.public_until, rewrite_host = excluded.rewrite_host,
    host_mask = excluded.host_mask
RETURNING *;

-- name: Remove :exec
DELETE FROM previews WHERE sandbox_id = $1 AND port = $2;

-- name: GetSandbox :one
SELECT state FROM sandboxes WHERE id = $1;
