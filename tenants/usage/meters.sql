-- name: Cut :exec
INSERT INTO usage_cuts (sandbox_id, seq, tenant_id, time) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING;

-- name: FindRuns :many
-- A node speaks only for sandboxes that are or were placed on it, and once one has left, only of runs that were cut by then.
SELECT r.run::text AS run, s.id, s.tenant_id, s.subject, s.template, s.labels, s.vcpus, s.memory_mib, s.created_at, w.through,
    coalesce(w.elapsed_ms, 0)::bigint AS elapsed_ms, coalesce(w.cpu_used_ms, 0)::bigint AS cpu_used_ms,
    coalesce(w.egress_bytes, 0)::bigint AS egress_bytes,
    least(s.ended_at, (SELECT min(c.time) FROM usage_cuts c WHERE c.sandbox_id = s.id AND c.seq >= r.seq), '9999-01-01')::timestamptz AS cut
FROM (SELECT unnest(@sandboxes::text[]) AS sandbox, unnest(@runs::text[]) AS run, unnest(@seqs::bigint[]) AS seq) AS r
JOIN sandboxes s ON s.id = r.sandbox
LEFT JOIN usage_runs w ON w.sandbox_id = s.id AND w.run = r.run
WHERE s.node_id = @node::text OR EXISTS (
    SELECT FROM past_placements p WHERE p.sandbox_id = s.id AND p.node_id = @node::text
      AND (p.left_seq IS NULL OR EXISTS (SELECT FROM usage_cuts c WHERE c.sandbox_id = s.id AND c.seq BETWEEN r.seq AND p.left_seq)));

-- name: MoveWatermarks :exec
INSERT INTO usage_runs (sandbox_id, run, tenant_id, through, elapsed_ms, cpu_used_ms, egress_bytes)
SELECT unnest(@sandboxes::text[]), unnest(@runs::text[]), unnest(@tenants::text[]), unnest(@throughs::timestamptz[]),
    unnest(@elapsed::bigint[]), unnest(@cpu_used::bigint[]), unnest(@egress::bigint[])
ON CONFLICT (sandbox_id, run) DO UPDATE SET
    through = excluded.through, elapsed_ms = excluded.elapsed_ms, cpu_used_ms = excluded.cpu_used_ms, egress_bytes = excluded.egress_bytes;

-- name: StorageSeen :one
SELECT seen_at FROM storage_clock;

-- name: SetStorageSeen :exec
UPDATE storage_clock SET seen_at = $1 WHERE seen_at < $1;

-- name: StorageDue :many
SELECT DISTINCT coalesce(k.tenant_id, m.tenant_id)::text
FROM billed_snapshots k FULL JOIN storage_marks m ON m.tenant_id = k.tenant_id AND m.holder = k.holder
WHERE k.holder IS NULL OR m.holder IS NULL OR m.due_at <= @now::timestamptz;

-- name: KeptStorage :many
-- An object that several snapshots cite belongs to the one that has been kept longest.
WITH kept AS MATERIALIZED (
    SELECT * FROM billed_snapshots WHERE billed_snapshots.tenant_id = $1
), objects AS (
    SELECT DISTINCT ON (c.name) k.holder, c.bytes FROM kept k JOIN citations c ON c.snapshot_id = k.snapshot_id
    ORDER BY c.name, k.since, k.holder
), sums AS (
    SELECT objects.holder, sum(objects.bytes) AS bytes FROM objects GROUP BY objects.holder
)
SELECT k.holder::text AS holder, coalesce(k.sandbox_id, '')::text AS sandbox, k.subject, k.template, k.since::timestamptz AS since,
    coalesce(s.labels, '{}')::jsonb AS labels, coalesce(sums.bytes, 0)::bigint AS bytes
FROM kept k LEFT JOIN sums ON sums.holder = k.holder LEFT JOIN sandboxes s ON s.id = k.sandbox_id;

-- name: StorageMarks :many
SELECT * FROM storage_marks WHERE tenant_id = $1;

-- name: SetStorageMarks :exec
INSERT INTO storage_marks (tenant_id, holder, source, kib, since, due_at)
SELECT @tenant::text, unnest(@holders::text[]), unnest(@sources::uuid[]), unnest(@kibs::bigint[]),
    unnest(@sinces::timestamptz[]), unnest(@dues::timestamptz[])
ON CONFLICT (tenant_id, holder) DO UPDATE SET source = excluded.source, kib = excluded.kib, since = excluded.since, due_at = excluded.due_at;

-- name: DropStorageMarks :exec
DELETE FROM storage_marks WHERE tenant_id = $1 AND holder = ANY (@holders::text[]);

-- name: SetStoredBytes :exec
UPDATE quotas SET stored_bytes = $2 WHERE tenant_id = $1 AND stored_bytes <> $2;
