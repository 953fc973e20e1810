-- name: Find :one
SELECT snapshot_id FROM base_snapshots WHERE base_build = $1 AND vcpus = $2 AND memory_mib = $3 AND disk_mib = $4;

-- name: Insert :exec
INSERT INTO base_snapshots (base_build, vcpus, memory_mib, disk_mib, snapshot_id, lasting) VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT DO NOTHING;

-- name: Prune :exec
-- Base's own size is spelled out for the rows that are older than the column lasting.
DELETE FROM base_snapshots b
WHERE NOT EXISTS (SELECT FROM nodes n WHERE n.base_build = split_part(b.base_build, '/', 1))
   OR ((b.base_build LIKE '%/%' OR b.vcpus <> sqlc.arg(vcpus) OR b.memory_mib <> sqlc.arg(memory_mib) OR b.disk_mib <> sqlc.arg(disk_mib))
       AND NOT (b.lasting AND (b.base_build NOT LIKE '%/%' OR substring(b.base_build FROM '/.*') = ANY (sqlc.arg(revisions)::text[])))
       AND b.created_at < now() - make_interval(secs => sqlc.arg(keep_seconds)::float8));

-- name: PruneBoots :exec
DELETE FROM build_boots WHERE created_at < now() - make_interval(secs => sqlc.arg(keep_seconds)::float8);

-- name: SelectBuild :one
-- The lock keeps the build, and so its snapshots, until the transaction ends.
SELECT b.id, b.template_id, t.name, b.vcpus, b.memory_mib, b.disk_mib, b.config, b.snapshot_id, b.stage_snapshot_id, s.compat, s.host_kernel
FROM builds b JOIN templates t ON t.id = b.template_id JOIN snapshots s ON s.id = b.snapshot_id
WHERE b.state = 'succeeded' AND sqlc.arg(template)::text IN ('', t.name, t.id)
  AND b.id = coalesce(nullif(sqlc.arg(build)::text, ''), (
      SELECT g.build_id FROM templates named JOIN template_tags g ON g.template_id = named.id
      WHERE (named.name = sqlc.arg(template)::text OR named.id = sqlc.arg(template)::text) AND g.tag = sqlc.arg(tag)::text))
FOR KEY SHARE OF b;

-- name: NameInUse :one
SELECT EXISTS (SELECT FROM templates WHERE tenant_id = $1 AND name = $2);

-- name: FindBoot :one
SELECT snapshot_id FROM build_boots WHERE build_id = $1 AND compat = $2 AND vcpus = $3 AND memory_mib = $4 AND disk_mib = $5 FOR KEY SHARE;

-- name: InsertBoot :exec
INSERT INTO build_boots (build_id, compat, vcpus, memory_mib, disk_mib, tenant_id, snapshot_id)
SELECT b.id, s.compat, s.vcpus, s.memory_mib, s.disk_mib, b.tenant_id, s.id FROM builds b, snapshots s
WHERE b.id = sqlc.arg(build) AND s.id = sqlc.arg(snapshot)
ON CONFLICT DO NOTHING;

-- name: PlacePools :exec
-- A pool stays on its node for as long as that is live and can restore it.
WITH choice AS (
    SELECT t.id, (
        SELECT n.id FROM nodes n
        WHERE n.compat = s.compat AND n.vcpus >= s.vcpus AND n.memory_mib >= s.memory_mib + n.overhead_mib
          AND n.seen_at > now() - make_interval(secs => sqlc.arg(lease_seconds)::float8) AND n.intent = 'open' AND n.revoked_at IS NULL
          AND n.labels @> coalesce((SELECT r.node_labels FROM residencies r WHERE r.tenant_id = t.tenant_id), '{}')
        ORDER BY n.id IS NOT DISTINCT FROM t.node_id DESC, md5(n.id || t.id) LIMIT 1) AS node
    FROM templates t JOIN template_tags g ON g.template_id = t.id AND g.tag = 'default'
    JOIN builds b ON b.id = g.build_id JOIN snapshots s ON s.id = b.snapshot_id
    WHERE t.pool_size > 0
)
UPDATE templates SET node_id = choice.node FROM choice WHERE templates.id = choice.id AND templates.node_id IS DISTINCT FROM choice.node;

-- name: NodePools :many
SELECT s.id, s.vcpus, s.memory_mib, s.disk_mib, t.pool_size
FROM templates t JOIN template_tags g ON g.template_id = t.id AND g.tag = 'default'
JOIN builds b ON b.id = g.build_id JOIN snapshots s ON s.id = b.snapshot_id
WHERE t.pool_size > 0 AND t.node_id = $1 AND s.compat = $2
ORDER BY t.created_at LIMIT sqlc.arg(batch);

-- name: PoolNodes :many
SELECT DISTINCT node_id FROM templates WHERE pool_size > 0 AND node_id IS NOT NULL;

-- name: Boots :many
SELECT split_part(base_build, '/', 1)::text AS build, snapshot_id FROM base_snapshots
WHERE base_build = split_part(base_build, '/', 1) || sqlc.arg(suffix)::text
  AND vcpus = sqlc.arg(vcpus) AND memory_mib = sqlc.arg(memory_mib) AND disk_mib = sqlc.arg(disk_mib);

-- name: AddDemand :exec
-- The exponent is bounded, since a result too small for a float is an error.
INSERT INTO pool_demand AS d (template, creates, as_of) VALUES (sqlc.arg(template), sqlc.arg(creates), now())
ON CONFLICT (template) DO UPDATE SET
    creates = excluded.creates + d.creates * exp(greatest(-50, extract(epoch FROM d.as_of - now()) / sqlc.arg(seconds)::float8)), as_of = now();

-- name: Demand :many
SELECT d.template, (d.creates * exp(greatest(-50, extract(epoch FROM d.as_of - now()) / sqlc.arg(seconds)::float8)))::float8 AS creates, (
    SELECT count(*) FROM nodes n
    WHERE d.template = ANY (n.growing_pools) AND n.intent = 'open' AND NOT n.away AND n.seen_at > now() - make_interval(secs => sqlc.arg(lease_seconds)::float8)
) AS nodes
FROM pool_demand d;

-- name: Unbooted :many
SELECT n.id FROM nodes n WHERE n.seen_at > now() - make_interval(secs => sqlc.arg(lease_seconds)::float8) AND NOT EXISTS (
    SELECT FROM base_snapshots b
    WHERE b.base_build = n.base_build AND b.vcpus = sqlc.arg(vcpus) AND b.memory_mib = sqlc.arg(memory_mib) AND b.disk_mib = sqlc.arg(disk_mib));
