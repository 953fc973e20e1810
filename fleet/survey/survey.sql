-- name: CountStates :many
SELECT state, count(*) AS count FROM sandboxes WHERE state <> 'deleted' GROUP BY state;

-- name: AnySandbox :one
SELECT EXISTS (SELECT FROM sandboxes);

-- name: RecentCreates :many
SELECT (extract(epoch FROM o.ended_at - o.created_at) * 1000000)::bigint AS micros
FROM (SELECT id FROM sandboxes WHERE created_at > now() - make_interval(secs => @seconds::float8) AND NOT labels ? @skip_label::text
      ORDER BY created_at DESC, id DESC LIMIT @size) s
JOIN operations o ON o.sandbox_id = s.id
WHERE o.kind = 'create' AND o.ended_at IS NOT NULL AND o.outcome->'fault' IS NULL
ORDER BY 1;

-- name: Ancestors :many
WITH RECURSIVE line AS (
    SELECT s.id, s.parent_id, 0 AS depth FROM sandboxes s WHERE s.id = @sandbox_id
    UNION ALL
    SELECT s.id, s.parent_id, line.depth + 1 FROM sandboxes s JOIN line ON s.id = line.parent_id WHERE line.depth < @depth::int
)
SELECT s.id, s.parent_id, s.state, s.recovered_from, s.created_at FROM line JOIN sandboxes s ON s.id = line.id ORDER BY line.depth;

-- name: Forks :many
SELECT id, parent_id, state, recovered_from, created_at FROM sandboxes
WHERE parent_id = ANY (@parents::text[]) ORDER BY created_at DESC, id LIMIT @size;

-- The first sandbox's come first, and those that were asked for before rolling ones.
-- name: Checkpoints :many
SELECT id, sandbox_id, name, rolling, created_at FROM checkpoints
WHERE sandbox_id = ANY (@sandboxes::text[]) ORDER BY sandbox_id <> (@sandboxes::text[])[1], rolling, created_at DESC LIMIT @size;

-- name: TenantPools :many
SELECT t.tenant_id, o.name AS tenant, t.name, t.pool_size, t.node_id,
    EXISTS (SELECT FROM template_tags g JOIN builds b ON b.id = g.build_id JOIN nodes n ON b.snapshot_id = ANY (n.pools)
            WHERE g.template_id = t.id AND g.tag = 'default' AND n.id = t.node_id) AS ready
FROM templates t JOIN tenants o ON o.id = t.tenant_id WHERE t.pool_size > 0 ORDER BY t.pool_size DESC, o.name, t.name LIMIT @size;
