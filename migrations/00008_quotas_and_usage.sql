-- Plans, what tenants hold against them, and the ledger of what they used.

-- +goose Up
ALTER TABLE tenants DROP CONSTRAINT tenants_plan_check;

-- The plans of the server that started last. A built-in plan with no row has its defaults.
CREATE TABLE plans (
    name     text PRIMARY KEY,
    position integer NOT NULL,
    -- The plan, with its format's version.
    document jsonb NOT NULL
);
GRANT SELECT ON plans TO paddock_tenant;
GRANT SELECT, INSERT, UPDATE, DELETE ON plans TO paddock_system;

-- One row a tenant. Whatever admits a sandbox locks it, so limits and holds bind every server.
CREATE TABLE quotas (
    tenant_id     text PRIMARY KEY REFERENCES tenants ON DELETE CASCADE,
    -- The limits that differ from the plan's.
    overrides     jsonb NOT NULL DEFAULT '{}',
    holds         text[] NOT NULL DEFAULT '{}',
    -- When a hold was last released.
    released_at   timestamptz,
    -- The sums over the sandboxes that are counted.
    sandboxes     bigint NOT NULL DEFAULT 0,
    vcpus         bigint NOT NULL DEFAULT 0,
    memory_mib    bigint NOT NULL DEFAULT 0,
    -- As of the last time that storage was metered.
    stored_bytes  bigint NOT NULL DEFAULT 0,
    -- The creates in the minute that began at creates_since.
    creates       bigint NOT NULL DEFAULT 0,
    creates_since timestamptz NOT NULL DEFAULT 'epoch'
) WITH (fillfactor = 50);
CREATE INDEX ON quotas (tenant_id) WHERE holds <> '{}';

-- The requests that servers have leased in the minute that began at since. A crash may forget them.
CREATE UNLOGGED TABLE request_windows (
    tenant_id text PRIMARY KEY,
    since     timestamptz NOT NULL,
    leased    bigint NOT NULL,
    granted   bigint NOT NULL -- by the last lease
);
CALL protect_table('request_windows', 'SELECT');

-- The nodes that each sandbox has left, which may still report what it used there.
CREATE TABLE past_placements (
    sandbox_id text NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    node_id    text NOT NULL,
    tenant_id  text NOT NULL,
    -- The sandbox's seq when it last left, unless it had ended.
    left_seq   bigint,
    PRIMARY KEY (sandbox_id, node_id)
);
CALL protect_table('past_placements', 'SELECT, INSERT, UPDATE (left_seq)');

-- +goose StatementBegin
CREATE FUNCTION add_quota() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO quotas (tenant_id) VALUES (NEW.id);
    RETURN NULL;
END
$$;
-- +goose StatementEnd
CREATE TRIGGER add_quota AFTER INSERT ON tenants FOR EACH ROW EXECUTE FUNCTION add_quota();

-- A sandbox counts against its tenant's limits while it has room on a node and has
-- not ended. One that works on a template counts as a build instead.
CREATE FUNCTION counted(sb sandboxes) RETURNS boolean LANGUAGE sql IMMUTABLE
    RETURN sb.node_id IS NOT NULL AND sb.ended_at IS NULL AND NOT sb.labels ? 'paddock.build';

-- +goose StatementBegin
CREATE FUNCTION count_sandbox() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    was integer := counted(OLD)::integer;
    has integer := counted(NEW)::integer;
    sb  sandboxes := coalesce(NEW, OLD);
BEGIN
    IF has <> was THEN
        UPDATE quotas SET sandboxes = sandboxes + has - was,
            vcpus = vcpus + (has - was) * sb.vcpus, memory_mib = memory_mib + (has - was) * sb.memory_mib
        WHERE tenant_id = sb.tenant_id;
    END IF;
    IF TG_OP = 'UPDATE' AND OLD.node_id IS NOT NULL AND OLD.node_id IS DISTINCT FROM NEW.node_id THEN
        INSERT INTO past_placements VALUES (OLD.id, OLD.node_id, OLD.tenant_id, CASE WHEN NEW.ended_at IS NULL THEN NEW.seq END)
        ON CONFLICT (sandbox_id, node_id) DO UPDATE SET left_seq = excluded.left_seq;
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd
CREATE TRIGGER count_sandbox AFTER INSERT OR DELETE ON sandboxes FOR EACH ROW EXECUTE FUNCTION count_sandbox();
-- The condition is compiled for each statement, so it names the columns that counted reads, and does not call it.
CREATE TRIGGER recount_sandbox AFTER UPDATE ON sandboxes FOR EACH ROW
    WHEN (OLD.node_id IS DISTINCT FROM NEW.node_id OR OLD.ended_at IS DISTINCT FROM NEW.ended_at OR OLD.labels <> NEW.labels)
    EXECUTE FUNCTION count_sandbox();

-- The triggers have locked both tables, so nothing changes between this count and their start.
INSERT INTO quotas (tenant_id, sandboxes, vcpus, memory_mib)
SELECT t.id, count(s.id), coalesce(sum(s.vcpus), 0), coalesce(sum(s.memory_mib), 0)
FROM tenants t LEFT JOIN sandboxes s ON s.tenant_id = t.id AND counted(s)
GROUP BY t.id;
CALL protect_table('quotas', 'SELECT, UPDATE (holds, released_at, sandboxes, vcpus, memory_mib, creates, creates_since)');

-- An object's share of the bytes of the snapshot that first cited it, so that one
-- which several snapshots cite counts once. The platform's objects have none.
ALTER TABLE citations ADD bytes bigint;

-- +goose StatementBegin
CREATE FUNCTION size_citations(snapshot snapshots) RETURNS void LANGUAGE sql AS $$
    WITH known AS (
        SELECT c.name, (SELECT o.bytes FROM citations o WHERE o.name = c.name AND o.bytes IS NOT NULL LIMIT 1) AS bytes
        FROM citations c WHERE c.snapshot_id = snapshot.id
    ), rest AS (
        SELECT CASE WHEN snapshot.tenant_id IS NULL THEN 0 ELSE greatest(snapshot.stored_bytes - coalesce(sum(bytes), 0), 0) END::bigint AS bytes,
               count(*) FILTER (WHERE bytes IS NULL AND name <> snapshot.manifest) AS packs
        FROM known
    )
    UPDATE citations c SET bytes = coalesce(known.bytes, CASE
        WHEN c.name <> snapshot.manifest THEN rest.bytes / rest.packs
        WHEN rest.packs > 0 THEN rest.bytes % rest.packs
        ELSE rest.bytes END)
    FROM known, rest WHERE c.snapshot_id = snapshot.id AND c.name = known.name
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION size_snapshot() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM size_citations(NEW);
    RETURN NULL;
END
$$;
-- +goose StatementEnd
CREATE TRIGGER size_snapshot AFTER UPDATE OF manifest ON snapshots FOR EACH ROW EXECUTE FUNCTION size_snapshot();

-- +goose StatementBegin
DO $$
DECLARE
    snapshot snapshots;
BEGIN
    FOR snapshot IN SELECT * FROM snapshots WHERE manifest <> '' ORDER BY tenant_id IS NOT NULL, created_at LOOP
        PERFORM size_citations(snapshot);
    END LOOP;
END
$$;
-- +goose StatementEnd

-- What tenants keep in storage.
CREATE VIEW kept_snapshots WITH (security_invoker = true) AS
    SELECT tenant_id, id || snapshot_id AS holder, snapshot_id, id AS sandbox_id, subject, template, (schedule->>'suspended_at')::timestamptz AS since
    FROM sandboxes WHERE state = 'suspended'
    UNION ALL
    SELECT tenant_id, id, snapshot_id, sandbox_id, subject, template, created_at FROM checkpoints
    UNION ALL
    SELECT kept.tenant_id, kept.template_id || kept.snapshot_id, kept.snapshot_id, NULL, '', t.name, min(s.created_at) FROM (
        SELECT tenant_id, template_id, unnest(ARRAY[snapshot_id, stage_snapshot_id]) AS snapshot_id FROM builds WHERE state = 'succeeded'
        UNION ALL
        SELECT tenant_id, template_id, snapshot_id FROM build_cache
        UNION ALL
        SELECT o.tenant_id, b.template_id, o.snapshot_id FROM build_boots o JOIN builds b ON b.id = o.build_id
    ) AS kept JOIN templates t ON t.id = kept.template_id JOIN snapshots s ON s.id = kept.snapshot_id
    GROUP BY kept.tenant_id, kept.template_id, kept.snapshot_id, t.name;
GRANT SELECT ON kept_snapshots TO paddock_tenant, paddock_system;
CREATE INDEX ON sandboxes (tenant_id) WHERE state = 'suspended';

-- A tenant that is being deleted pays for no storage, however long that takes.
CREATE VIEW billed_snapshots WITH (security_invoker = true) AS
    SELECT k.* FROM kept_snapshots k
    WHERE k.tenant_id NOT IN (SELECT q.tenant_id FROM quotas q WHERE q.holds <> '{}' AND 'closing' = ANY (q.holds));
GRANT SELECT ON billed_snapshots TO paddock_system;

-- A limit is the whole tenant's, so this looks past the transaction's subject.
-- +goose StatementBegin
CREATE FUNCTION stored_bytes(tenant text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    bound text := coalesce(current_setting('paddock.subject', true), '');
    total bigint;
BEGIN
    PERFORM set_config('paddock.subject', '', true);
    SELECT coalesce(sum(bytes), 0) INTO total FROM (
        SELECT max(c.bytes) AS bytes FROM citations c
        WHERE c.snapshot_id IN (SELECT snapshot_id FROM kept_snapshots WHERE tenant_id = tenant) GROUP BY c.name) AS objects;
    PERFORM set_config('paddock.subject', bound, true);
    RETURN total;
END
$$;
-- +goose StatementEnd

-- Whose usage it is: a sandbox with the labels that it had then, or a template.
CREATE TABLE usage_sources (
    tenant_id  text NOT NULL,
    source     uuid NOT NULL, -- a hash of the rest, as it first was
    subject    text NOT NULL,
    sandbox_id text,
    template   text NOT NULL,
    labels     jsonb NOT NULL,
    PRIMARY KEY (tenant_id, source)
);
CREATE INDEX ON usage_sources (tenant_id, sandbox_id);
CREATE INDEX ON usage_sources (tenant_id, subject) WHERE subject <> '';
CALL protect_table('usage_sources', 'SELECT, UPDATE (labels)');

-- Append-only. Each row lies within one UTC hour.
CREATE TABLE usage_ledger (
    tenant_id     text NOT NULL,
    source        uuid NOT NULL,
    started_at    timestamptz NOT NULL,
    ended_at      timestamptz NOT NULL,
    vcpu_ms       bigint NOT NULL,
    cpu_used_ms   bigint NOT NULL,
    memory_mib_ms bigint NOT NULL,
    storage_kib_s bigint NOT NULL,
    egress_bytes  bigint NOT NULL,
    CHECK (least(vcpu_ms, cpu_used_ms, memory_mib_ms, storage_kib_s, egress_bytes) >= 0),
    CHECK (ended_at BETWEEN started_at AND date_bin('1 hour', started_at, 'epoch') + interval '1 hour')
);
CREATE INDEX ON usage_ledger (tenant_id, started_at);
CALL protect_table('usage_ledger', 'SELECT');
REVOKE UPDATE ON usage_ledger FROM paddock_system;

-- The ledger's sums, by source and by tenant. A trigger keeps them.
CREATE TABLE usage_source_hours (
    tenant_id     text NOT NULL,
    source        uuid NOT NULL,
    hour          timestamptz NOT NULL,
    vcpu_ms       bigint NOT NULL,
    cpu_used_ms   bigint NOT NULL,
    memory_mib_ms bigint NOT NULL,
    storage_kib_s bigint NOT NULL,
    egress_bytes  bigint NOT NULL,
    PRIMARY KEY (tenant_id, source, hour)
) WITH (fillfactor = 90);
CREATE INDEX ON usage_source_hours (tenant_id, hour);
CALL protect_table('usage_source_hours', 'SELECT');

CREATE TABLE usage_hours (
    tenant_id     text NOT NULL,
    hour          timestamptz NOT NULL,
    vcpu_ms       bigint NOT NULL,
    cpu_used_ms   bigint NOT NULL,
    memory_mib_ms bigint NOT NULL,
    storage_kib_s bigint NOT NULL,
    egress_bytes  bigint NOT NULL,
    changed_at    timestamptz NOT NULL,
    PRIMARY KEY (tenant_id, hour)
);
CREATE INDEX ON usage_hours (changed_at);
CALL protect_table('usage_hours', 'SELECT');

-- Rows are locked in the order of their keys, so two appends cannot deadlock.
-- +goose StatementBegin
CREATE FUNCTION sum_usage() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO usage_hours AS h
    SELECT tenant_id, date_bin('1 hour', started_at, 'epoch'),
           sum(vcpu_ms), sum(cpu_used_ms), sum(memory_mib_ms), sum(storage_kib_s), sum(egress_bytes), clock_timestamp()
    FROM appended GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT (tenant_id, hour) DO UPDATE SET
        vcpu_ms = h.vcpu_ms + excluded.vcpu_ms, cpu_used_ms = h.cpu_used_ms + excluded.cpu_used_ms,
        memory_mib_ms = h.memory_mib_ms + excluded.memory_mib_ms, storage_kib_s = h.storage_kib_s + excluded.storage_kib_s,
        egress_bytes = h.egress_bytes + excluded.egress_bytes, changed_at = clock_timestamp();
    INSERT INTO usage_source_hours AS h
    SELECT tenant_id, source, date_bin('1 hour', started_at, 'epoch'),
           sum(vcpu_ms), sum(cpu_used_ms), sum(memory_mib_ms), sum(storage_kib_s), sum(egress_bytes)
    FROM appended GROUP BY 1, 2, 3
    ON CONFLICT (tenant_id, source, hour) DO UPDATE SET
        vcpu_ms = h.vcpu_ms + excluded.vcpu_ms, cpu_used_ms = h.cpu_used_ms + excluded.cpu_used_ms,
        memory_mib_ms = h.memory_mib_ms + excluded.memory_mib_ms, storage_kib_s = h.storage_kib_s + excluded.storage_kib_s,
        egress_bytes = h.egress_bytes + excluded.egress_bytes;
    RETURN NULL;
END
$$;
-- +goose StatementEnd
CREATE TRIGGER sum_usage AFTER INSERT ON usage_ledger REFERENCING NEW TABLE AS appended
    FOR EACH STATEMENT EXECUTE FUNCTION sum_usage();

-- The watermarks: how much of each run's counters the ledger has.
CREATE TABLE usage_runs (
    sandbox_id   text NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    run          text NOT NULL,
    tenant_id    text NOT NULL,
    through      timestamptz NOT NULL,
    elapsed_ms   bigint NOT NULL,
    cpu_used_ms  bigint NOT NULL,
    egress_bytes bigint NOT NULL,
    PRIMARY KEY (sandbox_id, run)
) WITH (fillfactor = 90);
CALL protect_table('usage_runs', 'SELECT');

-- The runs that began at seq or before are not billed beyond time, however late their worker learns of it.
CREATE TABLE usage_cuts (
    sandbox_id text NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    seq        bigint NOT NULL,
    tenant_id  text NOT NULL,
    time       timestamptz NOT NULL,
    PRIMARY KEY (sandbox_id, seq)
);
CALL protect_table('usage_cuts', 'SELECT, INSERT');

-- Storage that the ledger has up to since. It was still there at the clock's seen_at.
CREATE TABLE storage_marks (
    tenant_id text NOT NULL,
    holder    text NOT NULL,
    source    uuid NOT NULL,
    kib       bigint NOT NULL,
    since     timestamptz NOT NULL,
    due_at    timestamptz NOT NULL, -- when the ledger next gets it, if nothing changes
    PRIMARY KEY (tenant_id, holder)
);
CALL protect_table('storage_marks', 'SELECT');

-- When the last complete look at storage began.
CREATE TABLE storage_clock (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    seen_at  timestamptz NOT NULL
);
INSERT INTO storage_clock (seen_at) VALUES (date_trunc('second', now()));
GRANT SELECT, UPDATE ON storage_clock TO paddock_system;
