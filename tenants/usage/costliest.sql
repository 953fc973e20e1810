-- The prices are for one of the ledger's units, and serve only to rank.
-- name: Costliest :many
WITH used AS (
    SELECT source, sum(vcpu_ms) AS vcpu_ms, sum(cpu_used_ms) AS cpu_used_ms, sum(memory_mib_ms) AS memory_mib_ms,
        sum(storage_kib_s) AS storage_kib_s, sum(egress_bytes) AS egress_bytes
    FROM usage_source_hours WHERE hour >= @from_time AND hour < @to_time GROUP BY source
), grouped AS (
    SELECT (CASE WHEN @by_label::boolean THEN l.key || '=' || l.value ELSE s.sandbox_id END)::text AS name,
        sum(u.vcpu_ms)::bigint AS vcpu_ms, sum(u.cpu_used_ms)::bigint AS cpu_used_ms, sum(u.memory_mib_ms)::bigint AS memory_mib_ms,
        sum(u.storage_kib_s)::bigint AS storage_kib_s, sum(u.egress_bytes)::bigint AS egress_bytes
    FROM used u JOIN usage_sources s ON s.source = u.source
    LEFT JOIN LATERAL jsonb_each_text(CASE WHEN @by_label::boolean THEN s.labels END) l ON true
    GROUP BY 1
)
SELECT * FROM grouped WHERE name IS NOT NULL
ORDER BY vcpu_ms * sqlc.arg(vcpu)::float8 + cpu_used_ms * sqlc.arg(cpu_used)::float8 + memory_mib_ms * sqlc.arg(memory)::float8
    + storage_kib_s * sqlc.arg(storage)::float8 + egress_bytes * sqlc.arg(egress)::float8 DESC, name
LIMIT @size;
