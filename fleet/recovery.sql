-- name: OnLostNode :one
SELECT EXISTS (SELECT FROM sandboxes s JOIN nodes n ON n.id = s.node_id WHERE s.id = ANY (@sandboxes::text[]) AND n.lost_at IS NOT NULL);

-- name: LostSandboxes :many
SELECT s.id, s.tenant_id FROM nodes n JOIN sandboxes s ON s.node_id = n.id
WHERE n.lost_at < now() - make_interval(secs => @sever_seconds::float8) AND s.state <> 'creating'
  AND NOT EXISTS (SELECT FROM operations o WHERE o.sandbox_id = s.id AND o.ended_at IS NULL)
LIMIT @batch;

-- name: LostNode :one
SELECT seen_at, (lost_at < now() - make_interval(secs => sqlc.arg(sever_seconds)::float8))::boolean AS severed FROM nodes WHERE id = $1 AND lost_at IS NOT NULL;

-- name: AddStray :exec
INSERT INTO strays (node_id, sandbox_id, seq) VALUES ($1, $2, $3);

-- name: Strays :many
SELECT node_id, sandbox_id, seq FROM strays WHERE node_id = $1;

-- name: DeleteStray :exec
DELETE FROM strays WHERE node_id = $1 AND sandbox_id = $2 AND seq = $3;

-- name: RecoveryPoint :one
-- The checkpoint of the sandbox's last snapshot, or else its newest. A fork's child shares a snapshot that is older than itself.
SELECT id, snapshot_id FROM checkpoints
WHERE sandbox_id = @sandbox_id OR snapshot_id = @snapshot_id AND NOT sqlc.arg(forked)::boolean AND subject = @subject
ORDER BY snapshot_id = @snapshot_id DESC, created_at DESC LIMIT 1 FOR KEY SHARE;

-- name: StoredAt :one
-- When a snapshot was taken, if its sandbox has ever been suspended, and so that snapshot is its own.
SELECT p.created_at FROM snapshots p
WHERE p.id = @snapshot AND EXISTS (SELECT FROM sandbox_events e WHERE e.sandbox_id = @sandbox_id AND e.state = 'suspended');

-- name: DrainingSandboxes :many
-- Of each node, as many as leave it with at most at_once operations open. A build is left to end.
SELECT next.id, next.tenant_id, n.id AS node FROM nodes n, LATERAL (
    SELECT s.id, s.tenant_id FROM sandboxes s
    WHERE s.node_id = n.id AND s.state IN ('running', 'paused') AND s.labels ->> 'paddock.build' IS NULL
      AND coalesce((s.schedule ->> 'not_before')::timestamptz <= sqlc.arg(now)::timestamptz, true) AND coalesce(s.due_at > sqlc.arg(now)::timestamptz, true)
      AND NOT EXISTS (SELECT FROM operations o WHERE o.sandbox_id = s.id AND o.ended_at IS NULL)
    ORDER BY random()
    LIMIT greatest(0, sqlc.arg(at_once)::integer - (
        SELECT count(*) FROM operations o JOIN sandboxes b ON b.id = o.sandbox_id WHERE o.ended_at IS NULL AND o.kind = 'suspend' AND b.node_id = n.id))
) AS next
WHERE n.intent = 'draining' AND n.seen_at > now() - make_interval(secs => @lease_seconds::float8);

-- name: NodeKind :one
SELECT compat, host_kernel, intent FROM nodes WHERE id = $1;

-- name: RepairMode :one
SELECT n.discard_unknown, (c.restoring_since IS NOT NULL)::boolean AS restoring FROM nodes n, service_clock c WHERE n.id = $1;

-- name: KeepUnknown :exec
UPDATE nodes SET discard_unknown = false WHERE id = $1;

-- name: BeginRestore :execrows
UPDATE service_clock SET restoring_since = now() WHERE restoring_since IS NULL;

-- name: LeapSequences :exec
UPDATE sandboxes SET seq = seq + sqlc.arg(leap)::bigint, egress_changes = egress_changes + sqlc.arg(leap)::bigint WHERE state <> 'deleted' OR node_id IS NOT NULL;

-- name: FinishRestore :execrows
UPDATE service_clock SET restoring_since = NULL, healthy_since = now() WHERE restoring_since IS NOT NULL;

-- name: DiscardUnknown :exec
UPDATE nodes SET discard_unknown = true WHERE revoked_at IS NULL;

-- name: RunningCompat :one
-- A VM that came from an older VMM's snapshot runs under that VMM.
SELECT coalesce((SELECT s.compat FROM snapshots s WHERE s.id = @snapshot::text AND s.compat = ANY (n.older_compats)), n.compat)::text
FROM nodes n WHERE n.id = @node;
