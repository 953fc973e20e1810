-- name: LockTenant :exec
SELECT pg_advisory_xact_lock(hashtextextended('builds of ' || sqlc.arg(tenant)::text, 0));

-- name: Counts :one
SELECT (SELECT count(*) FROM templates WHERE name <> $1)::bigint AS other_templates,
       (SELECT count(*) FROM builds WHERE ended_at IS NULL)::bigint AS open_builds;

-- name: EnsureTemplate :one
INSERT INTO templates (id, tenant_id, name) VALUES ($1, $2, $3)
ON CONFLICT (tenant_id, name) DO UPDATE SET asked_at = now() RETURNING id;

-- name: InsertBuild :exec
INSERT INTO builds (id, tenant_id, template_id, state, tags, vcpus, memory_mib, disk_mib, created_at, lease_until)
VALUES ($1, $2, $3, 'waiting', $4, $5, $6, $7, clock_timestamp(), now() + make_interval(secs => sqlc.arg(lease_seconds)::float8));

-- name: OldestTwin :one
SELECT id, created_at FROM builds WHERE fingerprint = $1 AND ended_at IS NULL ORDER BY created_at LIMIT 1;

-- name: Enqueue :exec
UPDATE builds SET state = 'queued', plan = $2, fingerprint = $3, credentials = $4, upload_ids = $5,
    lease_until = now() + make_interval(secs => sqlc.arg(lease_seconds)::float8)
WHERE id = $1;

-- name: GetRow :one
SELECT sqlc.embed(b), t.name, (b.lease_until > now())::boolean AS leased FROM builds b JOIN templates t ON t.id = b.template_id WHERE b.id = $1;

-- name: ListBuilds :many
SELECT b.id, b.template_id, t.name, b.state, b.vcpus, b.memory_mib, b.disk_mib, b.sandbox_id, b.fault, b.failed_step,
    b.created_at, b.started_at, b.ended_at,
    (CASE WHEN b.state = 'succeeded' THEN ARRAY(SELECT g.tag FROM template_tags g WHERE g.build_id = b.id ORDER BY g.tag) ELSE b.tags END)::text[] AS tags
FROM builds b JOIN templates t ON t.id = b.template_id
WHERE sqlc.arg(template)::text IN ('', t.name, t.id) AND (b.created_at, b.id) < (sqlc.arg(before_time)::timestamptz, sqlc.arg(before_id)::text)
ORDER BY b.created_at DESC, b.id DESC LIMIT sqlc.arg(fetch_rows);

-- name: GetBuild :one
SELECT b.id, b.template_id, t.name, b.state, b.vcpus, b.memory_mib, b.disk_mib, b.sandbox_id, b.fault, b.failed_step,
    b.created_at, b.started_at, b.ended_at,
    (CASE WHEN b.state = 'succeeded' THEN ARRAY(SELECT g.tag FROM template_tags g WHERE g.build_id = b.id ORDER BY g.tag) ELSE b.tags END)::text[] AS tags
FROM builds b JOIN templates t ON t.id = b.template_id WHERE b.id = $1;

-- name: DeleteBuild :exec
DELETE FROM builds WHERE id = $1;

-- name: Ahead :one
-- Identical builds run one after another, so they take one place.
SELECT count(DISTINCT other.fingerprint)::bigint AS places, coalesce(bool_or(other.fingerprint = b.fingerprint), false)::boolean AS twin
FROM builds b JOIN builds other ON other.ended_at IS NULL
    AND (other.state = 'running' OR (other.state = 'queued' AND (other.created_at, other.id) < (b.created_at, b.id)))
WHERE b.id = $1;

-- name: NextQueued :many
SELECT id FROM (
    SELECT DISTINCT ON (fingerprint) id, created_at FROM builds WHERE ended_at IS NULL AND state = 'queued' ORDER BY fingerprint, created_at, id
) AS heads ORDER BY created_at LIMIT sqlc.arg(batch);

-- name: Claim :exec
UPDATE builds SET state = 'running', attempt = attempt + 1, started_at = coalesce(started_at, now()),
    lease_until = now() + make_interval(secs => sqlc.arg(lease_seconds)::float8)
WHERE id = $1;

-- name: Renew :execrows
UPDATE builds SET lease_until = now() + make_interval(secs => sqlc.arg(lease_seconds)::float8) WHERE id = $1 AND attempt = $2 AND ended_at IS NULL;

-- name: Overdue :many
-- A queued build needs no lease to be claimed, so its next look is put off here.
UPDATE builds b SET lease_until = CASE WHEN b.state = 'queued' THEN now() + make_interval(secs => sqlc.arg(lease_seconds)::float8) ELSE b.lease_until END
WHERE b.id IN (
    SELECT due.id FROM builds due WHERE due.ended_at IS NULL AND due.lease_until < now() ORDER BY due.lease_until LIMIT sqlc.arg(batch) FOR NO KEY UPDATE SKIP LOCKED)
RETURNING b.id, b.tenant_id;

-- name: Pin :execrows
UPDATE builds SET stage_snapshot_id = $3, snapshot_id = $4, sandbox_id = coalesce($5, sandbox_id) WHERE id = $1 AND attempt = $2 AND ended_at IS NULL;

-- name: SetResult :exec
UPDATE builds SET vcpus = $2, memory_mib = $3, disk_mib = $4, config = $5 WHERE id = $1;

-- name: End :exec
UPDATE builds SET state = $2, fault = $3, failed_step = $4, ended_at = now(), plan = NULL, credentials = NULL, upload_ids = '{}',
    snapshot_id = CASE WHEN $2 = 'succeeded' THEN snapshot_id END, stage_snapshot_id = CASE WHEN $2 = 'succeeded' THEN stage_snapshot_id END
WHERE id = $1;

-- name: AppendLines :exec
WITH counted AS (
    UPDATE builds b SET log_lines = b.log_lines + cardinality(sqlc.arg(texts)::text[])
    WHERE b.id = sqlc.arg(build) AND b.attempt = sqlc.arg(attempt) AND b.ended_at IS NULL
    RETURNING b.id, b.tenant_id, b.log_lines - cardinality(sqlc.arg(texts)::text[]) AS before
)
INSERT INTO build_lines (build_id, tenant_id, n, level, step, text)
SELECT counted.id, counted.tenant_id, counted.before + i - 1,
    (sqlc.arg(levels)::text[])[i], (sqlc.arg(steps)::integer[])[i], (sqlc.arg(texts)::text[])[i]
FROM counted, generate_subscripts(sqlc.arg(texts)::text[], 1) AS i;

-- name: Lines :many
SELECT n, time, level, step, text FROM build_lines WHERE build_id = $1 AND n >= $2 ORDER BY n LIMIT $3;

-- name: UseCache :one
UPDATE build_cache SET used_at = now(), template_id = $2 WHERE key = $1 AND made_at >= sqlc.arg(since) RETURNING snapshot_id, config;

-- name: PutCache :exec
INSERT INTO build_cache (tenant_id, key, template_id, snapshot_id, config) VALUES ($1, $2, $3, $4, $5)
ON CONFLICT (tenant_id, key) DO UPDATE SET
    template_id = excluded.template_id, snapshot_id = excluded.snapshot_id, config = excluded.config, made_at = now(), used_at = now();

-- name: PruneCache :exec
DELETE FROM build_cache WHERE used_at < now() - make_interval(secs => sqlc.arg(keep_seconds)::float8);

-- name: PruneFailed :exec
DELETE FROM builds WHERE state <> 'succeeded' AND ended_at < now() - make_interval(secs => sqlc.arg(keep_seconds)::float8);

-- name: PruneTemplates :exec
-- A build that is being added has just set asked_at.
DELETE FROM templates t WHERE t.asked_at < now() - interval '1 hour' AND NOT EXISTS (SELECT FROM builds b WHERE b.template_id = t.id);

-- name: ThinBuilds :exec
DELETE FROM builds WHERE id IN (
    SELECT ranked.id FROM (
        SELECT b.id, row_number() OVER (PARTITION BY b.state = 'succeeded' ORDER BY b.ended_at DESC) AS place FROM builds b
        WHERE b.template_id = $1 AND b.ended_at IS NOT NULL AND NOT EXISTS (SELECT FROM template_tags g WHERE g.build_id = b.id)
    ) AS ranked WHERE ranked.place > sqlc.arg(keep)::bigint);
