-- name: Insert :exec
INSERT INTO snapshots (id, tenant_id, parent_snapshot_id, node_id, bucket, vcpus, memory_mib, disk_mib)
VALUES ($1, $2, $3, $4, coalesce((SELECT r.bucket FROM residencies r WHERE r.tenant_id = $2), 'default'), $5, $6, $7);

-- name: Get :one
SELECT * FROM snapshots WHERE id = $1;

-- name: LockPending :one
SELECT * FROM snapshots WHERE id = $1 AND manifest = '' FOR NO KEY UPDATE;

-- name: Register :exec
WITH objects AS (
    INSERT INTO bucket_objects (name, bucket) SELECT unnest(sqlc.arg(names)::text[]), sqlc.arg(bucket) RETURNING name
)
INSERT INTO citations (snapshot_id, tenant_id, name)
SELECT s.id, s.tenant_id, objects.name FROM objects, snapshots s WHERE s.id = sqlc.arg(id);

-- name: CiteInherited :exec
INSERT INTO citations (snapshot_id, tenant_id, name)
SELECT s.id, s.tenant_id, c.name FROM snapshots s JOIN citations c ON c.snapshot_id = s.parent_snapshot_id
WHERE s.id = sqlc.arg(id) AND c.name = ANY (sqlc.arg(names)::text[]);

-- name: UnciteOthers :exec
DELETE FROM citations WHERE snapshot_id = $1 AND name <> ALL (sqlc.arg(names)::text[]);

-- name: Cited :many
SELECT o.name, o.bucket FROM citations c JOIN bucket_objects o ON o.name = c.name WHERE c.snapshot_id = $1 AND c.name = ANY (sqlc.arg(names)::text[]);

-- name: CountCited :one
SELECT count(*) FROM citations WHERE snapshot_id = $1 AND name = ANY (sqlc.arg(names)::text[]);

-- name: Commit :exec
UPDATE snapshots SET manifest = $2, compat = $3, host_kernel = $4, stored_bytes = $5, parent_snapshot_id = NULL WHERE id = $1;

-- name: NodeMayRead :one
SELECT EXISTS (
    SELECT FROM snapshots s WHERE s.id = sqlc.arg(id) AND (s.tenant_id IS NULL OR EXISTS (
        SELECT FROM snapshot_uses u WHERE u.snapshot_id = s.id AND u.node_id = sqlc.arg(node)::text)));

-- name: Unknown :many
SELECT asked::text FROM unnest(sqlc.arg(ids)::text[]) AS asked WHERE NOT EXISTS (SELECT FROM snapshots WHERE id = asked);

-- name: DeleteUnused :execrows
-- A pending snapshot of the platform's has no operation to pin it, so it is given time.
DELETE FROM snapshots WHERE id IN (
    SELECT s.id FROM snapshots s
    WHERE NOT EXISTS (SELECT FROM snapshot_uses u WHERE u.snapshot_id = s.id)
      AND (s.tenant_id IS NOT NULL OR s.manifest <> '' OR s.created_at < now() - make_interval(secs => sqlc.arg(pending_seconds)::float8))
    LIMIT sqlc.arg(batch) FOR UPDATE SKIP LOCKED);

-- name: MarkUncited :execrows
UPDATE bucket_objects SET delete_after = now() + make_interval(secs => sqlc.arg(window_seconds)::float8)
WHERE name IN (
    SELECT o.name FROM bucket_objects o
    WHERE o.delete_after IS NULL AND NOT EXISTS (SELECT FROM citations c WHERE c.name = o.name)
      AND NOT EXISTS (SELECT FROM upload_parts p WHERE p.name = o.name)
    LIMIT sqlc.arg(batch) FOR UPDATE SKIP LOCKED);

-- name: DueObjects :many
SELECT name FROM bucket_objects WHERE delete_after <= now() AND bucket = $1 LIMIT sqlc.arg(batch);

-- name: ForgetObjects :exec
-- A young name's signed URL could still write it, so it is kept and deleted once more later.
WITH young AS (
    UPDATE bucket_objects o SET delete_after = o.created_at + make_interval(secs => sqlc.arg(writable_seconds)::float8)
    WHERE o.name = ANY (sqlc.arg(names)::text[]) AND o.delete_after < o.created_at + make_interval(secs => sqlc.arg(writable_seconds)::float8)
    RETURNING o.name
)
DELETE FROM bucket_objects d WHERE d.name = ANY (sqlc.arg(names)::text[]) AND d.name NOT IN (SELECT name FROM young);

-- name: BucketOf :one
SELECT coalesce((SELECT bucket FROM residencies WHERE tenant_id = $1), 'default')::text;

-- name: RegisterPart :exec
WITH object AS (INSERT INTO bucket_objects (name, bucket) VALUES (sqlc.arg(name), sqlc.arg(bucket)) RETURNING name)
INSERT INTO upload_parts (upload_id, n, tenant_id, name)
SELECT sqlc.arg(upload)::text, sqlc.arg(n)::integer, sqlc.arg(tenant)::text, object.name FROM object;

-- name: Parts :many
SELECT o.name, o.bucket FROM upload_parts p JOIN bucket_objects o ON o.name = p.name WHERE p.upload_id = $1 AND p.tenant_id = $2 ORDER BY p.n;

-- name: NeededCompats :many
-- A template's snapshot needs no VMM of its own, since another boots its disk.
SELECT asked::text FROM unnest(sqlc.arg(keys)::text[]) AS asked
WHERE EXISTS (SELECT FROM nodes n WHERE n.compat = asked AND n.lost_at IS NULL)
   OR EXISTS (SELECT FROM snapshots s JOIN sandboxes b ON b.snapshot_id = s.id WHERE s.compat = asked)
   OR EXISTS (SELECT FROM snapshots s JOIN checkpoints c ON c.snapshot_id = s.id WHERE s.compat = asked);
