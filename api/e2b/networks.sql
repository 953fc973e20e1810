-- name: Save :exec
-- The lock keeps the sandbox from ending, and so from leaving the row behind.
INSERT INTO e2b_networks (sandbox_id, tenant_id, subject, document)
SELECT s.id, s.tenant_id, s.subject, sqlc.arg(document) FROM sandboxes s WHERE s.id = sqlc.arg(sandbox) AND s.ended_at IS NULL FOR SHARE
ON CONFLICT (sandbox_id) DO UPDATE SET document = excluded.document;

-- name: Load :one
SELECT document FROM e2b_networks WHERE sandbox_id = $1;
