-- name: Insert :one
INSERT INTO tenants (id, name, plan) VALUES (@id, @name, @plan)
ON CONFLICT (name) DO NOTHING
RETURNING *;

-- name: ByName :one
SELECT * FROM tenants WHERE name = @name;

-- name: List :many
SELECT * FROM tenants
WHERE (created_at, id) < (@before_time::timestamptz, @before_id::text)
ORDER BY created_at DESC, id DESC
LIMIT @size;

-- name: Find :one
SELECT * FROM tenants WHERE id = @text::text OR name = @text::text ORDER BY id = @text::text DESC LIMIT 1;
