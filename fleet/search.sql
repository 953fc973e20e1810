-- name: SearchNewestFirst :many
SELECT * FROM sandboxes
WHERE state <> 'deleted' AND state = ANY (sqlc.arg(states)::text[]) AND sqlc.arg(template)::text IN ('', template)
  AND labels @> sqlc.arg(labels) AND NOT jsonb_exists(labels, 'paddock.build') AND created_at >= sqlc.arg(since)
  AND (created_at, id) < (sqlc.arg(past_time)::timestamptz, sqlc.arg(past_id)::text)
ORDER BY created_at DESC, id DESC LIMIT sqlc.arg(fetch_rows);

-- name: SearchOldestFirst :many
SELECT * FROM sandboxes
WHERE state <> 'deleted' AND state = ANY (sqlc.arg(states)::text[]) AND sqlc.arg(template)::text IN ('', template)
  AND labels @> sqlc.arg(labels) AND NOT jsonb_exists(labels, 'paddock.build') AND created_at >= sqlc.arg(since)
  AND (created_at, id) > (sqlc.arg(past_time)::timestamptz, sqlc.arg(past_id)::text)
ORDER BY created_at, id LIMIT sqlc.arg(fetch_rows);

-- name: SearchCheckpoints :many
SELECT * FROM checkpoints
WHERE NOT rolling AND sqlc.arg(sandbox)::text IN ('', sandbox_id) AND (sqlc.arg(name)::text = '' OR name = sqlc.arg(name))
  AND (created_at, id) < (sqlc.arg(before_time)::timestamptz, sqlc.arg(before_id)::text)
ORDER BY created_at DESC, id DESC LIMIT sqlc.arg(fetch_rows);
