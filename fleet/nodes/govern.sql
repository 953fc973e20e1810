-- name: SetIntent :execrows
UPDATE nodes SET intent = $2, drain_failure = '' WHERE id = $1;

-- name: SetDrainFailure :exec
UPDATE nodes SET drain_failure = $2 WHERE id = $1 AND drain_failure <> $2;

-- name: Revoke :execrows
UPDATE nodes SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1;

-- name: IsRevoked :one
SELECT EXISTS (SELECT FROM nodes WHERE id = $1 AND revoked_at IS NOT NULL);

-- name: Lose :execrows
-- A heartbeat takes the same row's lock, so it either comes first and this fails, or finds the node lost.
UPDATE nodes SET lost_at = coalesce(lost_at, now()) WHERE id = $1 AND seen_at < now() - make_interval(secs => @seconds::float8);

-- name: Readmit :execrows
UPDATE nodes n SET lost_at = NULL, seen_at = now()
WHERE n.id = $1 AND n.lost_at IS NOT NULL AND n.revoked_at IS NULL AND n.reserved_memory_mib = 0
  AND NOT EXISTS (SELECT FROM strays s WHERE s.node_id = n.id);

-- name: Health :one
SELECT (now() - healthy_since)::interval AS healthy, (now() - alive_at)::interval AS idle, (restoring_since IS NOT NULL)::boolean AS restoring
FROM service_clock;

-- name: DoubtHealth :exec
UPDATE service_clock SET healthy_since = now();

-- name: CountSandboxes :many
SELECT node_id, count(*) FROM sandboxes WHERE node_id IS NOT NULL GROUP BY node_id;
