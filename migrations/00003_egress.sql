-- Secrets' metadata, egress profiles and the egress log.

-- +goose Up

-- The profiles that a key may use. None means all.
ALTER TABLE api_keys ADD egress_profiles text[] NOT NULL DEFAULT '{}';

-- Every value that may exist in the secret store. A row is written before its
-- value and deleted after it, so a crash orphans nothing.
CREATE TABLE secret_values (
    id              text PRIMARY KEY,
    tenant_id       text NOT NULL REFERENCES tenants,
    -- Only the holder may change the value in the store: a put, a refresh or a sweep.
    holder          text NOT NULL,
    held_until      timestamptz NOT NULL,
    -- Why the last OAuth refresh failed.
    refresh_failure jsonb,
    -- A refresh's result, encrypted, for as long as the store will not take it.
    parked          bytea
);
CALL protect_table('secret_values', 'SELECT, INSERT, UPDATE');

CREATE TABLE secrets (
    id           text PRIMARY KEY,
    tenant_id    text NOT NULL REFERENCES tenants,
    -- For a sandbox's secret, that sandbox's subject.
    subject      text NOT NULL DEFAULT '',
    scope        text NOT NULL CHECK (scope IN ('tenant', 'template', 'subject', 'sandbox')),
    -- The template's name, the subject or the sandbox's ID.
    owner        text NOT NULL,
    name         text NOT NULL,
    version      bigint NOT NULL,
    -- A fork's children share their parent's value.
    value_id     text NOT NULL REFERENCES secret_values,
    oauth        boolean NOT NULL,
    hosts        text[] NOT NULL,
    expires_at   timestamptz,
    created_at   timestamptz NOT NULL DEFAULT now(),
    updated_at   timestamptz NOT NULL DEFAULT now(),
    last_used_at timestamptz,
    UNIQUE (tenant_id, scope, owner, name)
);
CREATE INDEX ON secrets (tenant_id, created_at, id);
CREATE INDEX ON secrets (tenant_id, subject) WHERE subject <> '';
CREATE INDEX ON secrets (owner) WHERE scope = 'sandbox';
CREATE INDEX ON secrets (value_id);
CALL protect_table('secrets');

CREATE TABLE egress_profiles (
    tenant_id  text NOT NULL REFERENCES tenants,
    name       text NOT NULL,
    -- The profile, with its format's version.
    document   jsonb NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, name)
);
CALL protect_table('egress_profiles');

-- A tenant with no row has the settings of a new one.
CREATE TABLE egress_settings (
    tenant_id       text PRIMARY KEY REFERENCES tenants,
    default_profile text NOT NULL,
    -- The tenant-wide deny list, stored as a profile that has no other rules.
    deny            jsonb NOT NULL
);
CALL protect_table('egress_settings', 'SELECT, INSERT, UPDATE');

-- Rises with every change to a tenant's profiles, settings or secrets. A tenant
-- with no row is at 0. No foreign key: its check would take another lock.
CREATE TABLE egress_revisions (
    tenant_id text PRIMARY KEY,
    revision  bigint NOT NULL
);
CALL protect_table('egress_revisions', 'SELECT, INSERT, UPDATE (revision)');

-- +goose StatementBegin
CREATE FUNCTION raise_egress_revision() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO egress_revisions (tenant_id, revision) VALUES (coalesce(NEW.tenant_id, OLD.tenant_id), 1)
    ON CONFLICT (tenant_id) DO UPDATE SET revision = egress_revisions.revision + 1;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- The triggers run at the commit, so the counter's lock comes after all others.
CREATE CONSTRAINT TRIGGER raise_revision AFTER INSERT OR DELETE OR UPDATE ON egress_profiles
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION raise_egress_revision();
CREATE CONSTRAINT TRIGGER raise_revision AFTER INSERT OR DELETE OR UPDATE ON egress_settings
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION raise_egress_revision();
CREATE CONSTRAINT TRIGGER raise_revision AFTER INSERT OR DELETE OR UPDATE OF value_id, hosts, expires_at ON secrets
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION raise_egress_revision();

-- The last number given out in each tenant's egress log. The row stays locked
-- until its transaction ends, so numbers are in commit order. They have gaps.
CREATE TABLE egress_log_heads (
    tenant_id text PRIMARY KEY,
    seq       bigint NOT NULL
);
CALL protect_table('egress_log_heads', 'SELECT, INSERT, UPDATE (seq)');

CREATE TABLE egress_log (
    tenant_id      text NOT NULL,
    seq            bigint NOT NULL,
    subject        text NOT NULL DEFAULT '',
    sandbox_id     text NOT NULL,
    id             text NOT NULL, -- the worker's, by which a repeat is known
    time           timestamptz NOT NULL,
    kind           text NOT NULL,
    host           text NOT NULL,
    port           integer NOT NULL,
    method         text NOT NULL,
    path           text NOT NULL,
    decision       text NOT NULL,
    report_only    boolean NOT NULL,
    rule           text NOT NULL,
    reason         text NOT NULL,
    profile        text NOT NULL,
    status         integer NOT NULL,
    bytes_sent     bigint NOT NULL,
    bytes_received bigint NOT NULL,
    secrets        text[] NOT NULL,
    pending        boolean NOT NULL,
    dropped        bigint NOT NULL,
    PRIMARY KEY (tenant_id, seq),
    UNIQUE (tenant_id, sandbox_id, id)
);
CREATE INDEX ON egress_log (tenant_id, sandbox_id, seq);
CREATE INDEX ON egress_log (tenant_id, subject, seq) WHERE subject <> '';
CREATE INDEX ON egress_log (time);
CALL protect_table('egress_log');
