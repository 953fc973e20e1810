-- name: GetSandbox :one
SELECT * FROM sandboxes WHERE id = $1;

-- name: LockSandbox :one
SELECT * FROM sandboxes WHERE id = $1 FOR NO KEY UPDATE;

-- name: GetSandboxWithWork :one
SELECT sqlc.embed(s), coalesce(o.id, '')::text AS open_id, coalesce(o.kind, '')::text AS open_kind, (o.outcome IS NOT NULL)::boolean AS open_decided,
       EXISTS (SELECT FROM nodes n WHERE n.id = s.node_id AND n.lost_at IS NOT NULL) AS node_lost
FROM sandboxes s LEFT JOIN operations o ON o.sandbox_id = s.id AND o.ended_at IS NULL
WHERE s.id = $1;

-- name: InsertSandbox :exec
WITH saved AS (
    INSERT INTO sandboxes (
        id, tenant_id, subject, state, seq, template, vcpus, memory_mib, disk_mib, env, labels, node_id, reserved_memory_mib,
        reserved_disk_mib, snapshot_id, parent_id, generation, recovered_from, timing, schedule, due_at, end_reason, created_at, ended_at,
        egress, egress_changes)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26)
    RETURNING id, tenant_id, subject, state
)
INSERT INTO sandbox_events (sandbox_id, tenant_id, subject, state, time, cause)
SELECT saved.id, saved.tenant_id, saved.subject, saved.state, sqlc.arg(now), sqlc.arg(cause)::text FROM saved;

-- name: UpdateSandbox :exec
-- A cause records the state as an event too.
WITH saved AS (
    UPDATE sandboxes s SET
        state = $2, seq = $3, env = $4, labels = $5, node_id = $6, reserved_memory_mib = $7, reserved_disk_mib = $8, snapshot_id = $9,
        generation = $10, recovered_from = $11, timing = $12, schedule = $13, due_at = $14, end_reason = $15, ended_at = $16,
        egress = $17, egress_changes = $18
    WHERE s.id = $1
    RETURNING s.id, s.tenant_id, s.subject, s.state
)
INSERT INTO sandbox_events (sandbox_id, tenant_id, subject, state, time, cause)
SELECT saved.id, saved.tenant_id, saved.subject, saved.state, sqlc.arg(now), sqlc.arg(cause)::text FROM saved WHERE sqlc.arg(cause)::text <> '';

-- name: ListLiveSandboxes :many
SELECT * FROM sandboxes
WHERE state <> 'deleted' AND sqlc.arg(state)::text IN ('', state) AND sqlc.arg(subject)::text IN ('', subject)
  AND sqlc.arg(parent)::text IN ('', parent_id) AND labels @> sqlc.arg(labels)
  AND (labels ->> 'paddock.build' IS NULL OR sqlc.arg(labels)::jsonb ->> 'paddock.build' IS NOT NULL)
  AND (created_at, id) < (sqlc.arg(before_time)::timestamptz, sqlc.arg(before_id)::text)
ORDER BY created_at DESC, id DESC LIMIT sqlc.arg(fetch_rows);

-- name: ListDeletedSandboxes :many
-- Apart from the live ones, so that those are listed from an index of their own.
SELECT * FROM sandboxes
WHERE state = 'deleted' AND sqlc.arg(state)::text = state AND sqlc.arg(subject)::text IN ('', subject)
  AND sqlc.arg(parent)::text IN ('', parent_id) AND labels @> sqlc.arg(labels)
  AND (labels ->> 'paddock.build' IS NULL OR sqlc.arg(labels)::jsonb ->> 'paddock.build' IS NOT NULL)
  AND (created_at, id) < (sqlc.arg(before_time)::timestamptz, sqlc.arg(before_id)::text)
ORDER BY created_at DESC, id DESC LIMIT sqlc.arg(fetch_rows);

-- name: ListEvents :many
SELECT n, time, state, cause FROM sandbox_events WHERE sandbox_id = $1 AND n > sqlc.arg(after) ORDER BY n LIMIT sqlc.arg(fetch_rows);

-- name: SubjectSandboxes :many
SELECT id FROM sandboxes WHERE subject = $1 AND subject <> '' AND (state <> 'deleted' OR node_id IS NOT NULL) LIMIT sqlc.arg(batch);

-- name: ClearSubjectLabels :exec
UPDATE sandboxes SET labels = '{}' WHERE subject = $1 AND subject <> '' AND state = 'deleted' AND labels <> '{}';

-- name: DueSandboxes :many
SELECT id, tenant_id FROM sandboxes s
WHERE due_at <= sqlc.arg(now)::timestamptz AND NOT EXISTS (SELECT FROM operations o WHERE o.sandbox_id = s.id AND o.ended_at IS NULL)
  AND s.tenant_id NOT IN (SELECT q.tenant_id FROM quotas q WHERE q.holds <> '{}')
ORDER BY due_at LIMIT sqlc.arg(batch);

-- name: HeldSandboxes :many
SELECT s.id, s.tenant_id FROM quotas q JOIN sandboxes s ON s.tenant_id = q.tenant_id
WHERE q.holds <> '{}' AND s.node_id IS NOT NULL AND s.state IN ('running', 'paused')
  AND coalesce((s.schedule->>'held_at')::timestamptz <= sqlc.arg(tried_before)::timestamptz, true)
  AND NOT EXISTS (SELECT FROM operations o WHERE o.sandbox_id = s.id AND o.ended_at IS NULL)
LIMIT sqlc.arg(batch);

-- name: PlacedSandboxes :many
SELECT id, tenant_id FROM sandboxes WHERE node_id = $1 AND state IN ('creating', 'running', 'paused');

-- name: NodeSandboxes :many
SELECT s.id, s.tenant_id, s.state, s.seq, s.node_id,
       EXISTS (SELECT FROM operations o WHERE o.sandbox_id = s.id AND o.ended_at IS NULL) AS busy
FROM sandboxes s WHERE s.node_id = $1 OR s.id = ANY (sqlc.arg(reported)::text[]);

-- name: TickClock :one
UPDATE service_clock c SET alive_at = now(),
    healthy_since = CASE WHEN was.alive_at < now() - make_interval(secs => @outage_seconds::float8) THEN now() ELSE c.healthy_since END
FROM (SELECT alive_at FROM service_clock FOR UPDATE) AS was
RETURNING was.alive_at AS previous, c.alive_at AS now;

-- name: GrantGrace :execrows
-- For each sandbox with a timer that would end it, unless its deadline had passed before the outage.
UPDATE sandboxes SET due_at = sqlc.arg(until)::timestamptz,
    schedule = schedule || jsonb_strip_nulls(jsonb_build_object(
        'not_before', sqlc.arg(until)::timestamptz,
        'deadline', CASE WHEN state <> 'suspended' THEN greatest((schedule->>'deadline')::timestamptz, sqlc.arg(until)::timestamptz) END))
WHERE due_at <= sqlc.arg(outage_end)::timestamptz AND CASE state
    WHEN 'suspended' THEN due_at >= sqlc.arg(outage_start)::timestamptz
        AND coalesce((schedule->>'wake_at')::timestamptz > sqlc.arg(outage_end)::timestamptz, true)
    ELSE (schedule->>'deadline')::timestamptz >= sqlc.arg(outage_start)::timestamptz END;
