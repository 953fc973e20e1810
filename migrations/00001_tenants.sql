-- +goose Up

-- Paddock's queries run as one of two roles, neither of which owns a table or
-- can bypass row-level security. Roles belong to the cluster, so another
-- database may have made them already, or be making them now.
-- +goose StatementBegin
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['paddock_tenant', 'paddock_system'] LOOP
        IF to_regrole(name) IS NULL THEN
            BEGIN
                EXECUTE format('CREATE ROLE %I NOLOGIN', name);
            EXCEPTION WHEN duplicate_object OR unique_violation THEN
                NULL;
            END;
        END IF;
        IF NOT pg_has_role(name, 'USAGE') THEN
            BEGIN
                EXECUTE format('GRANT %I TO CURRENT_USER', name);
            EXCEPTION WHEN unique_violation THEN
                NULL;
            END;
        END IF;
        EXECUTE format('GRANT USAGE ON SCHEMA %I TO %I', current_schema(), name);
    END LOOP;
END
$$;
-- +goose StatementEnd

-- CALL protect_table('things') confines paddock_tenant to the rows of the
-- transaction's tenant and, if the table has a subject column and the
-- transaction has a subject, to that subject's. paddock_system sees every row.
-- Call it again after adding a subject column. A table that belongs to no
-- tenant needs a plain GRANT to paddock_system instead.
-- +goose StatementBegin
CREATE PROCEDURE protect_table(tbl regclass, tenant_may text DEFAULT 'SELECT, INSERT, UPDATE, DELETE')
LANGUAGE plpgsql AS $$
DECLARE
    -- The tenant's test is a plain equality of its own, so that it can lead an index scan.
    rule text := $rule$tenant_id = current_setting('paddock.tenant', true)$rule$;
BEGIN
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = tbl AND attname = 'subject') THEN
        rule := rule || $rule$ AND current_setting('paddock.subject', true) IN ('', subject)$rule$;
    END IF;
    EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY', tbl);
    EXECUTE format('DROP POLICY IF EXISTS tenant_rows ON %s', tbl);
    EXECUTE format('DROP POLICY IF EXISTS system_rows ON %s', tbl);
    EXECUTE format('CREATE POLICY tenant_rows ON %s TO paddock_tenant USING (%s)', tbl, rule);
    EXECUTE format('CREATE POLICY system_rows ON %s TO paddock_system USING (true)', tbl);
    EXECUTE format('GRANT %s ON %s TO paddock_tenant', tenant_may, tbl);
    EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO paddock_system', tbl);
END
$$;
-- +goose StatementEnd
REVOKE ALL ON PROCEDURE protect_table(regclass, text) FROM PUBLIC;

CREATE TABLE tenants (
    id         text PRIMARY KEY,
    name       text NOT NULL UNIQUE,
    plan       text NOT NULL CHECK (plan IN ('free', 'pro', 'enterprise')),
    created_at timestamptz NOT NULL DEFAULT now()
);
ALTER TABLE tenants ENABLE ROW LEVEL SECURITY;
ALTER TABLE tenants FORCE ROW LEVEL SECURITY;
CREATE POLICY tenant_rows ON tenants TO paddock_tenant USING (id = current_setting('paddock.tenant', true));
CREATE POLICY system_rows ON tenants TO paddock_system USING (true);
GRANT SELECT ON tenants TO paddock_tenant;
GRANT SELECT, INSERT, UPDATE, DELETE ON tenants TO paddock_system;

CREATE TABLE api_keys (
    id           text PRIMARY KEY,
    tenant_id    text NOT NULL REFERENCES tenants,
    subject      text NOT NULL DEFAULT '',
    name         text NOT NULL,
    scopes       text[] NOT NULL,
    hash         bytea NOT NULL UNIQUE, -- SHA-256 of the secret
    hint         text NOT NULL,         -- the secret's last characters, to tell keys apart
    created_by   text NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now(),
    expires_at   timestamptz,
    last_used_at timestamptz,
    revoked_at   timestamptz
);
CREATE INDEX api_keys_by_age ON api_keys (tenant_id, created_at, id);
CALL protect_table('api_keys', 'SELECT, INSERT, UPDATE (revoked_at)');

-- The last number given out in each tenant's audit log. The row stays locked
-- until its transaction ends, so numbers are gapless and in commit order.
CREATE TABLE audit_heads (
    tenant_id text PRIMARY KEY REFERENCES tenants,
    seq       bigint NOT NULL
);
CALL protect_table('audit_heads', 'SELECT, INSERT, UPDATE (seq)');

-- No foreign key: its check would take another lock after the head's.
CREATE TABLE audit_log (
    tenant_id  text NOT NULL,
    seq        bigint NOT NULL,
    time       timestamptz NOT NULL DEFAULT clock_timestamp(),
    actor      text NOT NULL,
    subject    text NOT NULL DEFAULT '',
    action     text NOT NULL,
    target     text NOT NULL,
    outcome    text NOT NULL,
    code       text NOT NULL,
    ip         text NOT NULL,
    request_id text,
    PRIMARY KEY (tenant_id, seq)
);
CREATE INDEX audit_log_by_subject ON audit_log (tenant_id, subject, seq);
CREATE INDEX audit_log_by_target ON audit_log (tenant_id, target, seq);
CREATE INDEX audit_log_by_time ON audit_log (time);
CALL protect_table('audit_log', 'SELECT, INSERT');

CREATE TABLE idempotency_keys (
    tenant_id   text NOT NULL,
    subject     text NOT NULL DEFAULT '', -- the one that the caller is bound to
    key         text NOT NULL,
    fingerprint bytea NOT NULL,
    ref         text NOT NULL,            -- what the first request made
    about       text NOT NULL,            -- the subject whose data the reply holds
    reply       bytea,
    erased      boolean NOT NULL DEFAULT false,
    expires_at  timestamptz NOT NULL,
    PRIMARY KEY (tenant_id, subject, key)
);
CREATE INDEX idempotency_keys_by_expiry ON idempotency_keys (expires_at);
CALL protect_table('idempotency_keys');
