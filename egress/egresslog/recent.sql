-- name: Recent :many
SELECT * FROM egress_log
WHERE seq < @before AND time >= @since
  AND (@sandbox::text = '' OR sandbox_id = @sandbox)
  AND (@subject::text = '' OR subject = @subject)
  AND (@decision::text = '' OR decision = @decision)
  AND (@host::text = '' OR host = @host)
  AND (@suffix::text = '' OR right(host, length(@suffix)) = @suffix)
ORDER BY seq DESC
LIMIT @size;

-- name: Get :one
SELECT * FROM egress_log WHERE sandbox_id = @sandbox_id AND id = @id;
