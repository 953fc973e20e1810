-- name: Find :one
SELECT snapshot_id FROM base_snapshots WHERE base_build = $1 AND vcpus = $2 AND memory_mib = $3 AND disk_mib = $4;

-- name: Insert :exec
INSERT INTO base_snapshots (base_build, vcpus, memory_mib, disk_mib, snapshot_id) VALUES ($1, $2, $3, $4, $5)
ON CONFLICT DO NOTHING;

-- name: Prune :exec
DELETE FROM base_snapshots b
WHERE NOT EXISTS (SELECT FROM nodes n WHERE n.base_build = b.base_build)
   OR ((b.vcpus <> sqlc.arg(vcpus) OR b.memory_mib <> sqlc.arg(memory_mib) OR b.disk_mib <> sqlc.arg(disk_mib))
       AND b.created_at < now() - make_interval(secs => sqlc.arg(keep_seconds)::float8));
