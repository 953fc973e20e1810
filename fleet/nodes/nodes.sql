-- name: Report :exec
INSERT INTO nodes (id, address, compat, host_kernel, base_build, vcpus, memory_mib, disk_mib, overhead_mib, disk_low, pooled, package_hosts, pools, seen_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, now())
ON CONFLICT (id) DO UPDATE SET
    address = excluded.address, compat = excluded.compat, host_kernel = excluded.host_kernel,
    base_build = excluded.base_build, vcpus = excluded.vcpus, memory_mib = excluded.memory_mib,
    disk_mib = excluded.disk_mib, overhead_mib = excluded.overhead_mib, disk_low = excluded.disk_low,
    pooled = excluded.pooled, package_hosts = excluded.package_hosts, pools = excluded.pools, seen_at = excluded.seen_at;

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
      AND NOT c.disk_low
      AND sqlc.arg(compat)::text IN ('', c.compat)
      AND sqlc.arg(only_node)::text IN ('', c.id)
      AND c.vcpus >= sqlc.arg(vcpus)::bigint
      AND c.reserved_memory_mib + sqlc.arg(count)::bigint * (sqlc.arg(memory_mib)::bigint + c.overhead_mib) <= c.memory_mib
      AND c.reserved_disk_mib + sqlc.arg(count)::bigint * sqlc.arg(disk_mib)::bigint <= c.disk_mib
    ORDER BY c.id = sqlc.arg(prefer_node)::text DESC,
             sqlc.arg(template_snapshot)::text = ANY (c.pools) DESC,
             c.compat = sqlc.arg(prefer_compat)::text DESC,
             c.host_kernel = sqlc.arg(host_kernel)::text DESC,
             (sqlc.arg(wants_pool)::boolean AND c.pooled > 0) DESC,
             c.reserved_memory_mib::float8 / greatest(c.memory_mib, 1)
    LIMIT 1
), updated AS (
    UPDATE nodes AS n SET
        reserved_memory_mib = n.reserved_memory_mib + best.more_memory, reserved_disk_mib = n.reserved_disk_mib + best.more_disk
    FROM best
    WHERE n.id = best.id AND n.reserved_memory_mib + best.more_memory <= n.memory_mib AND n.reserved_disk_mib + best.more_disk <= n.disk_mib
    RETURNING n.id
)
SELECT best.id, best.base_build, best.compat, best.overhead_mib, EXISTS (SELECT FROM updated) AS reserved FROM best;

-- name: Release :exec
UPDATE nodes SET
    reserved_memory_mib = reserved_memory_mib - sqlc.arg(memory_mib)::bigint,
    reserved_disk_mib = reserved_disk_mib - sqlc.arg(disk_mib)::bigint
WHERE id = sqlc.arg(id);
