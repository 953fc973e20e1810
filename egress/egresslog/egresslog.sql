-- name: Advance :one
INSERT INTO egress_log_heads (tenant_id, seq) VALUES (@tenant_id, @count)
ON CONFLICT (tenant_id) DO UPDATE SET seq = egress_log_heads.seq + excluded.seq
RETURNING seq;

-- name: Insert :batchexec
INSERT INTO egress_log (tenant_id, seq, subject, sandbox_id, id, time, kind, host, port, method, path, decision, report_only,
                        rule, reason, profile, status, bytes_sent, bytes_received, secrets, pending, dropped)
VALUES (@tenant_id, @seq, @subject, @sandbox_id, @id, @time, @kind, @host, @port, @method, @path, @decision, @report_only,
        @rule, @reason, @profile, @status, @bytes_sent, @bytes_received, @secrets, @pending, @dropped)
ON CONFLICT (tenant_id, sandbox_id, id) DO UPDATE
SET decision = excluded.decision, rule = excluded.rule, reason = excluded.reason, status = excluded.status,
    bytes_sent = excluded.bytes_sent, bytes_received = excluded.bytes_received, pending = false,
    dropped = greatest(egress_log.dropped, excluded.dropped)
WHERE egress_log.pending AND NOT excluded.pending;

-- name: Head :one
SELECT coalesce(max(seq), 0)::bigint FROM egress_log_heads;

-- The best index depends on which filters are given, so List is planned each time.
-- name: PlanEachTime :exec
SET LOCAL plan_cache_mode = force_custom_plan;

-- name: List :many
SELECT * FROM egress_log
WHERE seq > @after AND seq <= @through AND time >= @since
  AND (@sandbox::text = '' OR sandbox_id = @sandbox)
  AND (@subject::text = '' OR subject = @subject)
  AND (@decision::text = '' OR decision = @decision)
  AND (@host::text = '' OR host = @host)
  AND (@suffix::text = '' OR right(host, length(@suffix)) = @suffix)
ORDER BY seq
LIMIT @size;

-- Observed takes from each host in turn, so that a busy one crowds out no other.
-- name: Observed :many
WITH recent AS (
    SELECT kind, host, port, method, path FROM egress_log
    WHERE sandbox_id = @sandbox_id AND kind <> 'dns' AND (decision = 'allow' OR report_only)
    ORDER BY seq DESC LIMIT @scan
)
SELECT kind, host, port, method, path, (SELECT count(*) FROM recent) AS scanned
FROM recent GROUP BY kind, host, port, method, path
ORDER BY row_number() OVER (PARTITION BY kind, host, port, method ORDER BY path), host, port, kind, method
LIMIT @size;

-- Outside a tenant's transaction the setting is unknown, which is an error.
-- name: ForgetSubject :exec
DELETE FROM egress_log WHERE tenant_id = current_setting('paddock.tenant') AND subject = @subject AND subject <> '';

-- name: Prune :execrows
DELETE FROM egress_log WHERE ctid = ANY (ARRAY(
    SELECT old.ctid FROM egress_log old
    WHERE old.time < now() - make_interval(secs => @seconds)
    ORDER BY old.time LIMIT @size
));
