-- name: Report :one
-- A node that is lost or revoked keeps its seen_at, and so gets no lease.
INSERT INTO nodes AS n (
    id, address, compat, host_kernel, base_build, vcpus, memory_mib, disk_mib, overhead_mib, disk_low, pooled, package_hosts, pools,
    labels, version, away, older_compats, growing_pools, seen_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, now())
ON CONFLICT (id) DO UPDATE SET
    address = excluded.address, compat = excluded.compat, host_kernel = excluded.host_kernel,
    base_build = excluded.base_build, vcpus = excluded.vcpus, memory_mib = excluded.memory_mib,
    disk_mib = excluded.disk_mib, overhead_mib = excluded.overhead_mib, disk_low = excluded.disk_low,
    pooled = excluded.pooled, package_hosts = excluded.package_hosts, pools = excluded.pools,
    labels = excluded.labels, version = excluded.version, away = excluded.away, older_compats = excluded.older_compats,
    growing_pools = excluded.growing_pools,
    seen_at = CASE WHEN n.lost_at IS NULL THEN greatest(n.seen_at, excluded.seen_at) ELSE n.seen_at END
WHERE n.revoked_at IS NULL
RETURNING lost_at, cache_digest, (intent = 'open')::boolean AS open,
    (discard_unknown OR (SELECT restoring_since IS NOT NULL FROM service_clock))::boolean AS in_doubt;

-- name: ReportBrief :one
-- This renews no lease that is near its end, since a server may have stopped telling the node of changes.
UPDATE nodes SET disk_low = $2, pooled = $3, pools = $4, away = $5, older_compats = $6, seen_at = greatest(seen_at, now())
WHERE id = $1 AND lost_at IS NULL AND revoked_at IS NULL AND seen_at > now() - make_interval(secs => sqlc.arg(within_seconds)::float8)
RETURNING lost_at, cache_digest, (intent = 'open')::boolean AS open,
    (discard_unknown OR (SELECT restoring_since IS NOT NULL FROM service_clock))::boolean AS in_doubt;

-- name: SetCache :exec
WITH gone AS (
    DELETE FROM node_snapshots WHERE node_id = @node::text AND snapshot_id <> ALL (@snapshots::text[])
), added AS (
    INSERT INTO node_snapshots (snapshot_id, node_id) SELECT unnest(@snapshots::text[]), @node::text ON CONFLICT DO NOTHING
)
UPDATE nodes SET cache_digest = @digest WHERE id = @node::text;

-- name: List :many
SELECT sqlc.embed(nodes), (now() - seen_at)::interval AS silence FROM nodes ORDER BY id;

-- name: Get :one
SELECT sqlc.embed(nodes), (now() - seen_at)::interval AS silence FROM nodes WHERE id = $1;

-- name: Caching :many
SELECT DISTINCT node_id FROM node_snapshots WHERE snapshot_id = ANY (@snapshots::text[]);

-- name: Reserve :one
-- The update checks every condition again under the row's lock, so servers that place
-- at once, or from an old reading, never overbook.
UPDATE nodes n SET
    reserved_memory_mib = n.reserved_memory_mib + sqlc.arg(count)::bigint * (sqlc.arg(memory_mib)::bigint + n.overhead_mib),
    reserved_disk_mib = n.reserved_disk_mib + sqlc.arg(count)::bigint * sqlc.arg(disk_mib)::bigint
WHERE n.id = sqlc.arg(id) AND n.seen_at > now() - make_interval(secs => sqlc.arg(lease_seconds)::float8)
  AND NOT n.disk_low AND n.lost_at IS NULL AND n.revoked_at IS NULL
  AND (n.intent = 'open' AND NOT n.away OR sqlc.arg(even_closed)::boolean)
  AND n.labels @> coalesce((SELECT r.node_labels FROM residencies r WHERE r.tenant_id = current_setting('paddock.tenant', true)), '{}')
  AND (sqlc.arg(compat)::text IN ('', n.compat) OR sqlc.arg(compat)::text = ANY (n.older_compats))
  AND n.vcpus >= sqlc.arg(vcpus)::bigint
  AND n.reserved_memory_mib + sqlc.arg(count)::bigint * (sqlc.arg(memory_mib)::bigint + n.overhead_mib) <= n.memory_mib
  AND n.reserved_disk_mib + sqlc.arg(count)::bigint * sqlc.arg(disk_mib)::bigint <= n.disk_mib
RETURNING n.base_build, n.compat, n.overhead_mib;

-- name: Release :exec
UPDATE nodes SET
    reserved_memory_mib = reserved_memory_mib - sqlc.arg(memory_mib)::bigint,
    reserved_disk_mib = reserved_disk_mib - sqlc.arg(disk_mib)::bigint
WHERE id = sqlc.arg(id);

-- name: Pin :one
SELECT coalesce((SELECT node_labels FROM residencies WHERE tenant_id = coalesce(nullif(@tenant::text, ''), current_setting('paddock.tenant', true))), '{}')::jsonb;
