-- For the console's pages: a sandbox's forks, and the newest denials, among however many other rows.

-- +goose Up
CREATE INDEX ON sandboxes (parent_id, created_at) WHERE parent_id IS NOT NULL;
CREATE INDEX ON egress_log (tenant_id, seq) WHERE decision = 'deny';
