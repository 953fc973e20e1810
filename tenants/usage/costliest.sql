-- The prices are for one of the ledger's units, and serve only to rank.
-- name: Costliest :many
WITH used AS (
    SELECT source, sum(vcpu_ms) AS vcpu_ms, sum(cpu_used_ms) AS cpu_used_ms, sum(memory_mib_ms) AS memory_mib_ms,
        sum(storage_kib_s) AS storage_kib_s, sum(egress_bytes) AS egress_bytes
    FROM usage_source_hours WHERE hour >= @from_time AND hour < @to_time GROUP BY source
)
SELECT coalesce(CASE WHEN @by_label::boolean THEN l.key || '=' || l.value ELSE s.sandbox_id END, '')::text AS name,
    sum(u.vcpu_ms)::bigint AS vcpu_ms, sum(u.cpu_used_ms)::bigint AS cpu_used_ms, sum(u.memory_mib_ms)::bigint AS memory_mib_ms,
    sum(u.storage_kib_s)::bigint AS storage_kib_s, sum(u.egress_bytes)::bigint AS egress_bytes
FROM used u JOIN usage_sources s ON s.source = u.source
LEFT JOIN LATERAL jsonb_each_text(CASE WHEN @by_label::boolean THEN s.labels END) l ON true
WHERE CASE WHEN @by_label::boolean THEN l.key ELSE s.sandbox_id END IS NOT NULL
GROUP BY 1
ORDER BY sum(u.vcpu_ms) * @vcpu::float8 + sum(u.cpu_used_ms) * @cpu_used::float8 + sum(u.memory_mib_ms) * @memory::float8
    + sum(u.storage_kib_s) * @storage::float8 + sum(u.egress_bytes) * @egress::float8 DESC, 1
LIMIT @size;
