-- name: Between :one
SELECT coalesce(sum(vcpu_ms), 0)::bigint AS vcpu_ms, coalesce(sum(cpu_used_ms), 0)::bigint AS cpu_used_ms,
    coalesce(sum(memory_mib_ms), 0)::bigint AS memory_mib_ms, coalesce(sum(storage_kib_s), 0)::bigint AS storage_kib_s,
    coalesce(sum(egress_bytes), 0)::bigint AS egress_bytes
FROM (
    SELECT h.vcpu_ms, h.cpu_used_ms, h.memory_mib_ms, h.storage_kib_s, h.egress_bytes FROM usage_hours h
    WHERE h.tenant_id = $1 AND h.hour >= @first_hour AND h.hour < @last_hour
    UNION ALL
    SELECT l.vcpu_ms, l.cpu_used_ms, l.memory_mib_ms, l.storage_kib_s, l.egress_bytes FROM usage_ledger l
    WHERE l.tenant_id = $1 AND (l.started_at >= @from_time AND l.started_at < @first_hour OR l.started_at >= @last_hour AND l.started_at < @to_time)
) AS parts;
