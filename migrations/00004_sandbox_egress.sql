-- What each sandbox may reach.

-- +goose Up
ALTER TABLE sandboxes
    ADD COLUMN egress jsonb NOT NULL DEFAULT '{"profile": "none"}',
    -- Rises with each change of egress. Added to the tenant's revision, it orders the rules that workers get.
    ADD COLUMN egress_changes bigint NOT NULL DEFAULT 0;

-- The registries in the node's built-in profile "packages".
ALTER TABLE nodes ADD COLUMN package_hosts text[] NOT NULL DEFAULT '{}';
