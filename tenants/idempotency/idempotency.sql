-- Claim changes no row if the key is held, but locks it all the same.
-- name: Claim :execrows
INSERT INTO idempotency_keys (tenant_id, subject, key, fingerprint, ref, about, expires_at)
VALUES (@tenant_id, @subject, @key, @fingerprint, @ref, @about, now() + make_interval(secs => @seconds))
ON CONFLICT (tenant_id, subject, key) DO UPDATE
SET fingerprint = excluded.fingerprint, ref = excluded.ref, about = excluded.about,
    expires_at = excluded.expires_at, reply = NULL, erased = false
WHERE idempotency_keys.expires_at <= now();

-- name: Get :one
SELECT fingerprint, ref, reply, erased FROM idempotency_keys
WHERE tenant_id = @tenant_id AND subject = @subject AND key = @key;

-- name: SaveReply :exec
UPDATE idempotency_keys SET reply = @reply, about = coalesce(nullif(@about::text, ''), about)
WHERE tenant_id = @tenant_id AND subject = @subject AND key = @key AND fingerprint = @fingerprint AND NOT erased;

-- name: Release :exec
DELETE FROM idempotency_keys
WHERE tenant_id = @tenant_id AND subject = @subject AND key = @key AND fingerprint = @fingerprint
  AND reply IS NULL AND NOT erased;

-- name: ForgetSubject :exec
UPDATE idempotency_keys SET reply = NULL, ref = '', about = '', erased = true
WHERE tenant_id = @tenant_id AND about = @about AND about <> '';

-- name: Prune :execrows
DELETE FROM idempotency_keys WHERE ctid = ANY (ARRAY(
    SELECT old.ctid FROM idempotency_keys old WHERE old.expires_at <= now()
    LIMIT @size FOR UPDATE SKIP LOCKED
));
