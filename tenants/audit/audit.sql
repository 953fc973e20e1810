-- name: Insert :exec
WITH head AS (
    INSERT INTO audit_heads (tenant_id, seq) VALUES (@tenant_id, 1)
    ON CONFLICT (tenant_id) DO UPDATE SET seq = audit_heads.seq + 1
    RETURNING tenant_id, seq
)
INSERT INTO audit_log (tenant_id, seq, actor, subject, action, target, outcome, code, ip, request_id)
SELECT head.tenant_id, head.seq, @actor, @subject, @action, @target, @outcome, @code, @ip, @request_id FROM head;

-- name: Head :one
SELECT coalesce(max(seq), 0)::bigint FROM audit_heads;

-- name: List :many
SELECT * FROM audit_log
WHERE seq > @after AND seq <= @through
  AND (@subject::text = '' OR subject = @subject)
  AND (@action::text = '' OR action = @action)
  AND (@target::text = '' OR target = @target)
ORDER BY seq
LIMIT @size;

-- name: Prune :execrows
DELETE FROM audit_log WHERE ctid = ANY (ARRAY(
    SELECT old.ctid FROM audit_log old
    WHERE old.time < now() - make_interval(secs => @seconds)
    ORDER BY old.time LIMIT @size
));
