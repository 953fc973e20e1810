-- name: FindTemplate :one
SELECT id FROM templates WHERE name = sqlc.arg(template)::text OR id = sqlc.arg(template)::text;

-- name: ListTemplates :many
-- The build is the one asked for, else the default tag's, else the newest.
SELECT t.id, t.name, t.pool_size, t.created_at, t.updated_at, shown.id AS build_id, shown.vcpus, shown.memory_mib, shown.disk_mib,
    (SELECT count(*) FROM builds c WHERE c.template_id = t.id AND c.state = 'succeeded')::bigint AS builds
FROM templates t JOIN builds shown ON shown.id = (
    SELECT b.id FROM builds b WHERE b.template_id = t.id AND b.state = 'succeeded'
    ORDER BY b.id = sqlc.arg(build)::text DESC, EXISTS (SELECT FROM template_tags g WHERE g.build_id = b.id AND g.tag = 'default') DESC, b.created_at DESC
    LIMIT 1)
WHERE sqlc.arg(template)::text IN ('', t.name, t.id) AND (t.created_at, t.id) < (sqlc.arg(before_time)::timestamptz, sqlc.arg(before_id)::text)
ORDER BY t.created_at DESC, t.id DESC LIMIT sqlc.arg(fetch_rows);

-- name: TagsOf :many
SELECT template_id, tag, build_id, moved_at FROM template_tags WHERE template_id = ANY (sqlc.arg(templates)::text[]) ORDER BY tag;

-- name: TagsOfLaterBuilds :many
SELECT g.tag FROM template_tags g JOIN builds b ON b.id = g.build_id WHERE g.template_id = $1 AND b.created_at > $2;

-- name: CountTagsWith :one
SELECT (count(*) + cardinality(sqlc.arg(tags)::text[]))::bigint FROM template_tags WHERE template_id = $1 AND tag <> ALL (sqlc.arg(tags)::text[]);

-- name: MoveTags :exec
WITH touched AS (UPDATE templates SET updated_at = now() WHERE id = sqlc.arg(template) RETURNING id, tenant_id)
INSERT INTO template_tags (template_id, tenant_id, tag, build_id)
SELECT touched.id, touched.tenant_id, unnest(sqlc.arg(tags)::text[]), sqlc.arg(build)::text FROM touched
ON CONFLICT (template_id, tag) DO UPDATE SET build_id = excluded.build_id, moved_at = now();

-- name: RemoveTags :exec
WITH removed AS (DELETE FROM template_tags WHERE template_id = sqlc.arg(template) AND tag = ANY (sqlc.arg(tags)::text[]) RETURNING template_id)
UPDATE templates SET updated_at = now() WHERE id IN (SELECT template_id FROM removed);

-- name: OtherPools :one
SELECT coalesce(sum(pool_size), 0)::bigint FROM templates WHERE id <> $1;

-- name: SetPool :exec
UPDATE templates SET pool_size = $2, updated_at = now() WHERE id = $1;

-- name: StartedBuilds :many
SELECT id FROM builds WHERE template_id = $1 AND state = 'running';

-- name: DeleteTemplate :exec
DELETE FROM templates WHERE id = $1;
