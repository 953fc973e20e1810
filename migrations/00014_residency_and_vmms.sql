-- The buckets that tenants can be pinned to, and the older VMMs that nodes keep.

-- +goose Up
-- Servers enter the names that they were started with.
CREATE TABLE buckets (name text PRIMARY KEY);
INSERT INTO buckets VALUES ('default');
GRANT SELECT, INSERT ON buckets TO paddock_system;

-- Snapshots with these keys restore on the node too.
ALTER TABLE nodes ADD older_compats text[] NOT NULL DEFAULT '{}';
