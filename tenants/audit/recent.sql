-- name: Recent :many
SELECT * FROM audit_log
WHERE seq < @before
  AND (@actor::text = '' OR actor = @actor)
  AND (@outcome::text = '' OR outcome = @outcome)
  AND (@subject::text = '' OR subject = @subject)
  AND (@action::text = '' OR starts_with(action, @action))
  AND (@target::text = '' OR target = @target)
ORDER BY seq DESC
LIMIT @size;
