-- name: LiveSandboxes :one
SELECT coalesce(sum(sandboxes), 0)::bigint FROM quotas WHERE sandboxes > 0;
