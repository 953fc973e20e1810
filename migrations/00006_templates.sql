-- Tenants' templates, their builds, and what builds read and leave behind.

-- +goose Up

-- A row holds a name's ID from its first build on. The name exists once a build has succeeded.
CREATE TABLE templates (
    id         text PRIMARY KEY,
    tenant_id  text NOT NULL REFERENCES tenants,
    name       text NOT NULL,
    pool_size  integer NOT NULL DEFAULT 0,
    -- The node that keeps the pool.
    node_id    text REFERENCES nodes ON DELETE SET NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    -- When a build of it was last asked for.
    asked_at   timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant_id, name)
);
CREATE INDEX ON templates (tenant_id, created_at, id);
CREATE INDEX ON templates (node_id) WHERE pool_size > 0;
CALL protect_table('templates');

CREATE TABLE builds (
    id                text PRIMARY KEY,
    tenant_id         text NOT NULL REFERENCES tenants,
    template_id       text NOT NULL REFERENCES templates ON DELETE CASCADE,
    state             text NOT NULL CHECK (state IN ('waiting', 'queued', 'running', 'succeeded', 'failed', 'cancelled')),
    tags              text[] NOT NULL, -- asked for
    vcpus             integer NOT NULL,
    memory_mib        integer NOT NULL,
    disk_mib          integer NOT NULL,
    -- The recipe, with its format's version, until the build ends.
    plan              jsonb,
    -- Equal for builds that would make the same thing.
    fingerprint       text NOT NULL DEFAULT '',
    -- The registry's, sealed, until the build ends.
    credentials       bytea,
    upload_ids        text[] NOT NULL DEFAULT '{}',
    -- Only the latest attempt may write. When the lease is over, another is started.
    attempt           integer NOT NULL DEFAULT 0,
    lease_until       timestamptz NOT NULL DEFAULT now(),
    sandbox_id        text,
    -- Where the steps have got to. It has no start command running, so other builds go on from it.
    stage_snapshot_id text REFERENCES snapshots,
    -- The result, or until then the latest snapshot.
    snapshot_id       text REFERENCES snapshots,
    config            jsonb,
    fault             jsonb,
    failed_step       integer NOT NULL DEFAULT 0,
    log_lines         integer NOT NULL DEFAULT 0,
    created_at        timestamptz NOT NULL DEFAULT now(),
    started_at        timestamptz,
    ended_at          timestamptz
);
CREATE INDEX ON builds (tenant_id, created_at, id);
CREATE INDEX ON builds (template_id, created_at);
CREATE INDEX ON builds (tenant_id, lease_until) WHERE ended_at IS NULL;
CREATE INDEX ON builds (stage_snapshot_id) WHERE stage_snapshot_id IS NOT NULL;
CREATE INDEX ON builds (snapshot_id) WHERE snapshot_id IS NOT NULL;
CALL protect_table('builds');

CREATE TABLE template_tags (
    template_id text NOT NULL REFERENCES templates ON DELETE CASCADE,
    tag         text NOT NULL,
    tenant_id   text NOT NULL,
    build_id    text NOT NULL REFERENCES builds ON DELETE CASCADE,
    moved_at    timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (template_id, tag)
);
CREATE INDEX ON template_tags (build_id);
CALL protect_table('template_tags');

CREATE TABLE build_lines (
    build_id  text NOT NULL REFERENCES builds ON DELETE CASCADE,
    n         integer NOT NULL,
    tenant_id text NOT NULL,
    time      timestamptz NOT NULL DEFAULT clock_timestamp(),
    level     text NOT NULL,
    step      integer NOT NULL,
    text      text NOT NULL,
    PRIMARY KEY (build_id, n)
);
CALL protect_table('build_lines');

-- What each step made. The key covers the step and the snapshot that it started from.
CREATE TABLE build_cache (
    tenant_id     text NOT NULL,
    key           text NOT NULL,
    -- The template that used it last, with which it is deleted.
    template_id   text NOT NULL REFERENCES templates ON DELETE CASCADE,
    snapshot_id   text NOT NULL REFERENCES snapshots,
    -- An image's own settings.
    config        jsonb NOT NULL,
    made_at       timestamptz NOT NULL DEFAULT now(),
    used_at       timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, key)
);
CREATE INDEX ON build_cache (template_id);
CREATE INDEX ON build_cache (snapshot_id);
CALL protect_table('build_cache');

-- A build, booted at another size or for another kind of node.
CREATE TABLE build_boots (
    build_id    text NOT NULL REFERENCES builds ON DELETE CASCADE,
    compat      text NOT NULL,
    vcpus       integer NOT NULL,
    memory_mib  integer NOT NULL,
    disk_mib    integer NOT NULL,
    tenant_id   text NOT NULL,
    snapshot_id text NOT NULL REFERENCES snapshots,
    created_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (build_id, compat, vcpus, memory_mib, disk_mib)
);
CREATE INDEX ON build_boots (snapshot_id);
CALL protect_table('build_boots');

CREATE TABLE build_uploads (
    id        text PRIMARY KEY,
    tenant_id text NOT NULL REFERENCES tenants,
    -- The client's name for it. Null while it arrives, and once another has taken the name.
    hash      text,
    sha256    text NOT NULL DEFAULT '',
    bytes     bigint NOT NULL DEFAULT 0,
    used_at   timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant_id, hash)
);
CALL protect_table('build_uploads');

CREATE TABLE upload_parts (
    upload_id text NOT NULL REFERENCES build_uploads ON DELETE CASCADE,
    n         integer NOT NULL,
    tenant_id text NOT NULL,
    name      text NOT NULL UNIQUE REFERENCES bucket_objects,
    PRIMARY KEY (upload_id, n)
);
CALL protect_table('upload_parts');

-- base_build now also names the platform's other templates, as BUILD/NAME/REVISION.
-- A lasting snapshot is a template's own size, and does not expire.
ALTER TABLE base_snapshots ADD lasting boolean NOT NULL DEFAULT false;

-- The snapshots, other than base's, of which the node has VMs ready.
ALTER TABLE nodes ADD pools text[] NOT NULL DEFAULT '{}';

CREATE OR REPLACE VIEW snapshot_uses AS
    SELECT snapshot_id, node_id FROM sandboxes WHERE snapshot_id IS NOT NULL
    UNION ALL
    SELECT o.source_snapshot_id, s.node_id FROM operations o JOIN sandboxes s ON s.id = o.sandbox_id
    WHERE o.source_snapshot_id IS NOT NULL
    UNION ALL
    SELECT target_snapshot_id, NULL FROM operations WHERE target_snapshot_id IS NOT NULL
    UNION ALL
    SELECT parent_snapshot_id, node_id FROM snapshots WHERE parent_snapshot_id IS NOT NULL
    UNION ALL
    SELECT snapshot_id, NULL FROM checkpoints
    UNION ALL
    SELECT snapshot_id, NULL FROM base_snapshots
    UNION ALL
    SELECT snapshot_id, NULL FROM builds WHERE snapshot_id IS NOT NULL
    UNION ALL
    SELECT stage_snapshot_id, NULL FROM builds WHERE stage_snapshot_id IS NOT NULL
    UNION ALL
    SELECT snapshot_id, NULL FROM build_cache
    UNION ALL
    SELECT snapshot_id, NULL FROM build_boots
    UNION ALL
    SELECT b.snapshot_id, t.node_id FROM templates t
    JOIN template_tags g ON g.template_id = t.id AND g.tag = 'default' JOIN builds b ON b.id = g.build_id
    WHERE t.pool_size > 0;
