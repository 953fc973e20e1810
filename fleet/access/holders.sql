-- Holders lists the live keys that may run commands in a live sandbox, or with no ID in any.
-- name: Holders :many
SELECT s.id AS sandbox_id, s.tenant_id, k.id AS key_id
FROM sandboxes s
JOIN api_keys k ON k.tenant_id = s.tenant_id AND k.subject IN ('', s.subject)
WHERE s.id IN (
        SELECT @sandbox::text
        UNION ALL
        SELECT every.id FROM sandboxes every WHERE @sandbox::text = '' AND every.state <> 'deleted'
    )
  AND s.state NOT IN ('failed', 'deleted')
  AND k.revoked_at IS NULL AND (k.expires_at IS NULL OR k.expires_at > now()) AND @scope::text = ANY (k.scopes)
ORDER BY k.last_used_at DESC NULLS LAST, s.created_at DESC
LIMIT @size;
