-- name: PlacedEgress :many
SELECT id, tenant_id, node_id, egress, egress_changes FROM sandboxes
WHERE tenant_id = $1 AND node_id IS NOT NULL AND state NOT IN ('failed', 'deleted')
  AND sqlc.arg(subject)::text IN ('', subject) AND sqlc.arg(sandbox)::text IN ('', id);

-- name: StaleEgress :many
SELECT s.id, s.tenant_id, s.node_id, s.egress, s.egress_changes
FROM (SELECT unnest(sqlc.arg(ids)::text[]) AS id, unnest(sqlc.arg(versions)::bigint[]) AS version) AS reported
JOIN sandboxes s ON s.id = reported.id LEFT JOIN egress_revisions r ON r.tenant_id = s.tenant_id
WHERE s.node_id = $1 AND reported.version <= s.egress_changes + coalesce(r.revision, 0);

-- name: ProfileInUse :one
SELECT EXISTS (SELECT FROM sandboxes WHERE state NOT IN ('failed', 'deleted') AND egress->>'profile' = sqlc.arg(name)::text);

-- name: SandboxOwners :many
SELECT s.id, s.tenant_id, s.subject, s.template FROM sandboxes s
WHERE s.id = ANY (sqlc.arg(ids)::text[]) AND s.end_reason <> sqlc.arg(erased)
  AND (s.node_id = @node::text OR EXISTS (SELECT FROM past_placements p WHERE p.sandbox_id = s.id AND p.node_id = @node::text));
