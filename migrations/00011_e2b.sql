-- What E2B's clients can ask for beyond the earlier tables.

-- +goose Up
-- Sandboxes made from such a checkpoint boot its disk.
ALTER TABLE checkpoints ADD COLUMN disk_only boolean NOT NULL DEFAULT false;
CREATE INDEX checkpoints_by_name ON checkpoints (tenant_id, name, created_at) WHERE name <> '';

ALTER TABLE secrets ADD COLUMN labels jsonb NOT NULL DEFAULT '{}';

-- A sandbox's network settings in E2B's terms, to be shown again. Nothing is enforced from here.
CREATE TABLE e2b_networks (
    sandbox_id text PRIMARY KEY REFERENCES sandboxes ON DELETE CASCADE,
    tenant_id  text NOT NULL REFERENCES tenants,
    subject    text NOT NULL,
    document   jsonb NOT NULL
);
CALL protect_table('e2b_networks');

-- They go when the sandbox ends, as its own egress rules do.
-- +goose StatementBegin
CREATE FUNCTION forget_e2b_network() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM e2b_networks WHERE sandbox_id = NEW.id;
    RETURN NULL;
END
$$;
-- +goose StatementEnd
CREATE TRIGGER forget_e2b_network AFTER UPDATE OF state ON sandboxes
FOR EACH ROW WHEN (NEW.state IN ('failed', 'deleted') AND OLD.state <> NEW.state) EXECUTE FUNCTION forget_e2b_network();
