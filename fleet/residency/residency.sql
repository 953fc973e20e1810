-- name: Get :one
SELECT node_labels, bucket FROM residencies WHERE tenant_id = $1;

-- name: Set :exec
INSERT INTO residencies (tenant_id, node_labels, bucket) VALUES ($1, $2, $3)
ON CONFLICT (tenant_id) DO UPDATE SET node_labels = excluded.node_labels, bucket = excluded.bucket;

-- name: LockTenant :exec
-- This waits for, and then holds off, every insert of a row that refers to the tenant.
SELECT FROM tenants WHERE id = $1 FOR UPDATE;

-- name: CountData :one
SELECT (SELECT count(*) FROM sandboxes s WHERE s.tenant_id = @tenant::text AND (s.ended_at IS NULL OR s.node_id IS NOT NULL)) AS sandboxes,
       (SELECT count(*) FROM snapshots n WHERE n.tenant_id = @tenant::text) AS snapshots,
       (SELECT count(*) FROM builds b WHERE b.tenant_id = @tenant::text AND b.ended_at IS NULL) AS builds,
       (SELECT count(*) FROM build_uploads u WHERE u.tenant_id = @tenant::text) AS uploads;

-- name: Buckets :many
SELECT name FROM buckets ORDER BY name;

-- name: AddBuckets :exec
INSERT INTO buckets SELECT unnest(@names::text[]) ON CONFLICT DO NOTHING;

-- name: BucketsInUse :many
SELECT DISTINCT bucket FROM residencies ORDER BY bucket;
