-- name: Begin :exec
INSERT INTO closures (tenant, asked_by, asked_at, step, due_at) VALUES ($1, $2, now(), $3, now()) ON CONFLICT DO NOTHING;

-- name: Get :one
SELECT * FROM closures WHERE tenant = $1;

-- name: Take :one
UPDATE closures SET due_at = now() + make_interval(secs => @seconds::float8)
WHERE tenant = (SELECT c.tenant FROM closures c WHERE c.finished_at IS NULL AND c.due_at <= now() ORDER BY c.due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
RETURNING *;

-- name: Save :exec
UPDATE closures SET step = @step, failure = @failure, due_at = now() + make_interval(secs => @seconds::float8)
WHERE tenant = @tenant AND due_at = @due_at AND finished_at IS NULL;

-- name: Finish :exec
UPDATE closures SET step = $2, failure = '', finished_at = now() WHERE tenant = $1;

-- name: LatelyFinished :many
SELECT tenant FROM closures WHERE finished_at > now() - interval '1 hour';

-- name: Occupying :many
SELECT id, state FROM sandboxes WHERE tenant_id = $1 AND (state <> 'deleted' OR node_id IS NOT NULL) ORDER BY state = 'deleted' LIMIT $2;

-- name: DropSecrets :exec
DELETE FROM secrets WHERE tenant_id = $1;

-- name: CountValues :one
SELECT count(*) FROM secret_values WHERE tenant_id = $1;
