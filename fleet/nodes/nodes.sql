-- name: Report :one
-- A node that is lost or revoked keeps its seen_at, and so gets no lease.
INSERT INTO nodes AS n (
    id, address, compat, host_kernel, base_build, vcpus, memory_mib, disk_mib, overhead_mib, disk_low, pooled, package_hosts, pools,
    labels, version, away, older_compats, seen_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, now())
ON CONFLICT (id) DO UPDATE SET
    address = excluded.address, compat = excluded.compat, host_kernel = excluded.host_kernel,
    base_build = excluded.base_build, vcpus = excluded.vcpus, memory_mib = excluded.memory_mib,
    disk_mib = excluded.disk_mib, overhead_mib = excluded.overhead_mib, disk_low = excluded.disk_low,
    pooled = excluded.pooled, package_hosts = excluded.package_hosts, pools = excluded.pools,
    labels = excluded.labels, version = excluded.version, away = excluded.away, older_compats = excluded.older_compats,
    seen_at = CASE WHEN n.lost_at IS NULL THEN greatest(n.seen_at, excluded.seen_at) ELSE n.seen_at END
WHERE n.revoked_at IS NULL
RETURNING lost_at, cache_digest;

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

-- name: Reserve :one
-- The update looks at the room again under the row's lock, so servers that place
-- at once see each other's reservations.
WITH best AS (
    SELECT c.id, c.base_build, c.compat, c.overhead_mib,
           sqlc.arg(count)::bigint * (sqlc.arg(memory_mib)::bigint + c.overhead_mib) AS more_memory,
           sqlc.arg(count)::bigint * sqlc.arg(disk_mib)::bigint AS more_disk
    FROM nodes c
    WHERE c.seen_at > now() - make_interval(secs => sqlc.arg(lease_seconds)::float8)
      AND NOT c.disk_low AND c.lost_at IS NULL AND c.revoked_at IS NULL
      AND (c.intent = 'open' AND NOT c.away OR c.id = sqlc.arg(only_node)::text)
      AND c.labels @> coalesce((SELECT r.node_labels FROM residencies r WHERE r.tenant_id = current_setting('paddock.tenant', true)), '{}')
      AND (sqlc.arg(compat)::text IN ('', c.compat) OR sqlc.arg(compat)::text = ANY (c.older_compats))
      AND sqlc.arg(only_node)::text IN ('', c.id)
      AND c.vcpus >= sqlc.arg(vcpus)::bigint
      AND c.reserved_memory_mib + sqlc.arg(count)::bigint * (sqlc.arg(memory_mib)::bigint + c.overhead_mib) <= c.memory_mib
      AND c.reserved_disk_mib + sqlc.arg(count)::bigint * sqlc.arg(disk_mib)::bigint <= c.disk_mib
    ORDER BY (sqlc.arg(snapshot)::text = ANY (c.pools) OR sqlc.arg(wants_pool)::boolean AND c.pooled > 0) DESC,
             c.compat = sqlc.arg(prefer_compat)::text DESC,
             c.host_kernel = sqlc.arg(host_kernel)::text DESC,
             (c.id = sqlc.arg(prefer_node)::text OR c.id IN (SELECT k.node_id FROM node_snapshots k WHERE k.snapshot_id = sqlc.arg(snapshot)::text)) DESC,
             c.reserved_memory_mib::float8 / greatest(c.memory_mib, 1)
    LIMIT 1
), updated AS (
    UPDATE nodes AS n SET
        reserved_memory_mib = n.reserved_memory_mib + best.more_memory, reserved_disk_mib = n.reserved_disk_mib + best.more_disk
    FROM best
    WHERE n.id = best.id AND n.lost_at IS NULL AND n.reserved_memory_mib + best.more_memory <= n.memory_mib AND n.reserved_disk_mib + best.more_disk <= n.disk_mib
    RETURNING n.id
)
SELECT best.id, best.base_build, best.compat, best.overhead_mib, EXISTS (SELECT FROM updated) AS reserved FROM best;

-- name: Release :exec
UPDATE nodes SET
    reserved_memory_mib = reserved_memory_mib - sqlc.arg(memory_mib)::bigint,
    reserved_disk_mib = reserved_disk_mib - sqlc.arg(disk_mib)::bigint
WHERE id = sqlc.arg(id);

-- name: Pin :one
SELECT coalesce((SELECT node_labels FROM residencies WHERE tenant_id = coalesce(nullif(@tenant::text, ''), current_setting('paddock.tenant', true))), '{}')::jsonb;
