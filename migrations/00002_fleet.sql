-- Nodes, snapshots, sandboxes and their operations.

-- +goose Up
CREATE TABLE nodes (
    id                  text PRIMARY KEY,
    address             text NOT NULL,
    compat              text NOT NULL,
    host_kernel         text NOT NULL,
    base_build          text NOT NULL,
    vcpus               integer NOT NULL,
    memory_mib          bigint NOT NULL,
    disk_mib            bigint NOT NULL,
    overhead_mib        integer NOT NULL,
    -- The sums of the reservations of the sandboxes placed here.
    reserved_memory_mib bigint NOT NULL DEFAULT 0 CHECK (reserved_memory_mib >= 0),
    reserved_disk_mib   bigint NOT NULL DEFAULT 0 CHECK (reserved_disk_mib >= 0),
    disk_low            boolean NOT NULL,
    pooled              integer NOT NULL,
    seen_at             timestamptz NOT NULL
);
-- Placement is part of a tenant's transaction. A node's row holds no tenant's data.
GRANT SELECT, UPDATE (reserved_memory_mib, reserved_disk_mib) ON nodes TO paddock_tenant;
GRANT SELECT, INSERT, UPDATE, DELETE ON nodes TO paddock_system;

-- A snapshot is pending until it has a manifest. One with no tenant is the platform's.
CREATE TABLE snapshots (
    id                 text PRIMARY KEY,
    tenant_id          text REFERENCES tenants,
    -- The base of the upload, pinned until the commit.
    parent_snapshot_id text REFERENCES snapshots,
    node_id            text NOT NULL REFERENCES nodes,
    bucket             text NOT NULL,
    manifest           text NOT NULL DEFAULT '',
    compat             text NOT NULL DEFAULT '',
    host_kernel        text NOT NULL DEFAULT '',
    vcpus              integer NOT NULL,
    memory_mib         integer NOT NULL,
    disk_mib           integer NOT NULL,
    stored_bytes       bigint NOT NULL DEFAULT 0,
    created_at         timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON snapshots (parent_snapshot_id) WHERE parent_snapshot_id IS NOT NULL;
CALL protect_table('snapshots');
CREATE POLICY platform ON snapshots FOR SELECT TO paddock_tenant USING (tenant_id IS NULL);

-- Every name that has been handed out for the bucket and may still exist there.
CREATE TABLE bucket_objects (
    name         text PRIMARY KEY,
    bucket       text NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now(),
    -- Set once no snapshot cites it.
    delete_after timestamptz
);
CREATE INDEX ON bucket_objects (delete_after) WHERE delete_after IS NOT NULL;
GRANT SELECT, INSERT, UPDATE, DELETE ON bucket_objects TO paddock_system;

CREATE TABLE citations (
    snapshot_id text NOT NULL REFERENCES snapshots ON DELETE CASCADE,
    name        text NOT NULL REFERENCES bucket_objects,
    tenant_id   text,
    PRIMARY KEY (snapshot_id, name)
);
CREATE INDEX ON citations (name);
CALL protect_table('citations');
CREATE POLICY platform ON citations FOR SELECT TO paddock_tenant USING (tenant_id IS NULL);

-- The base template, booted once for each build of it and each size.
CREATE TABLE base_snapshots (
    base_build  text NOT NULL,
    vcpus       integer NOT NULL,
    memory_mib  integer NOT NULL,
    disk_mib    integer NOT NULL,
    snapshot_id text NOT NULL UNIQUE REFERENCES snapshots,
    created_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (base_build, vcpus, memory_mib, disk_mib)
);
GRANT SELECT ON base_snapshots TO paddock_tenant;
GRANT SELECT, INSERT, UPDATE, DELETE ON base_snapshots TO paddock_system;

CREATE TABLE sandboxes (
    id                  text PRIMARY KEY,
    tenant_id           text NOT NULL REFERENCES tenants,
    subject             text NOT NULL DEFAULT '',
    state               text NOT NULL CHECK (state IN ('creating', 'running', 'paused', 'suspended', 'failed', 'deleted')),
    -- Rises with each step that a worker is asked to take.
    seq                 bigint NOT NULL,
    template            text NOT NULL,
    vcpus               integer NOT NULL,
    memory_mib          integer NOT NULL,
    disk_mib            integer NOT NULL,
    env                 jsonb NOT NULL,
    labels              jsonb NOT NULL,
    -- Set for as long as the node may hold a VM of this sandbox.
    node_id             text REFERENCES nodes,
    reserved_memory_mib integer NOT NULL,
    reserved_disk_mib   integer NOT NULL,
    -- The last committed snapshot: all of a suspended sandbox, and the base of
    -- a live one's next upload.
    snapshot_id         text REFERENCES snapshots,
    parent_id           text,
    generation          integer NOT NULL,
    recovered_from      text,
    timing              jsonb NOT NULL,
    schedule            jsonb NOT NULL,
    -- The earliest time in the schedule.
    due_at              timestamptz,
    end_reason          text NOT NULL,
    created_at          timestamptz NOT NULL,
    ended_at            timestamptz
);
CREATE INDEX ON sandboxes (tenant_id, created_at, id);
CREATE INDEX ON sandboxes (tenant_id, created_at, id) WHERE state <> 'deleted';
CREATE INDEX ON sandboxes (tenant_id, subject) WHERE subject <> '';
CREATE INDEX ON sandboxes (node_id) WHERE node_id IS NOT NULL;
CREATE INDEX ON sandboxes (snapshot_id) WHERE snapshot_id IS NOT NULL;
CREATE INDEX ON sandboxes (due_at) WHERE due_at IS NOT NULL;
CALL protect_table('sandboxes');

CREATE TABLE sandbox_events (
    sandbox_id text NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    n          bigint GENERATED ALWAYS AS IDENTITY,
    tenant_id  text NOT NULL,
    subject    text NOT NULL DEFAULT '',
    time       timestamptz NOT NULL,
    state      text NOT NULL,
    cause      text NOT NULL,
    PRIMARY KEY (sandbox_id, n)
);
CALL protect_table('sandbox_events');

CREATE TABLE checkpoints (
    id          text PRIMARY KEY,
    tenant_id   text NOT NULL REFERENCES tenants,
    subject     text NOT NULL DEFAULT '',
    sandbox_id  text NOT NULL,
    name        text NOT NULL,
    rolling     boolean NOT NULL,
    template    text NOT NULL,
    env         jsonb NOT NULL,
    snapshot_id text NOT NULL REFERENCES snapshots,
    created_at  timestamptz NOT NULL
);
CREATE INDEX ON checkpoints (tenant_id, created_at, id);
CREATE INDEX ON checkpoints (sandbox_id);
CREATE INDEX ON checkpoints (snapshot_id);
CALL protect_table('checkpoints');

CREATE TABLE operations (
    id                 text PRIMARY KEY,
    tenant_id          text NOT NULL REFERENCES tenants,
    subject            text NOT NULL DEFAULT '',
    sandbox_id         text REFERENCES sandboxes ON DELETE CASCADE,
    kind               text NOT NULL,
    caller             jsonb NOT NULL,
    params             jsonb NOT NULL,
    -- The snapshots that it starts from and that it takes, pinned until it ends.
    source_snapshot_id text REFERENCES snapshots,
    target_snapshot_id text REFERENCES snapshots,
    -- Null until the outcome is decided. The operation ends once the worker has followed it.
    outcome            jsonb,
    -- When the reconciler takes it over.
    retry_at           timestamptz NOT NULL,
    created_at         timestamptz NOT NULL,
    ended_at           timestamptz
);
CREATE UNIQUE INDEX operations_one_open ON operations (sandbox_id) WHERE ended_at IS NULL;
CREATE INDEX ON operations (sandbox_id);
CREATE INDEX ON operations (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX ON operations (source_snapshot_id) WHERE source_snapshot_id IS NOT NULL;
CREATE INDEX ON operations (target_snapshot_id) WHERE target_snapshot_id IS NOT NULL;
CALL protect_table('operations');

-- Every reason to keep a snapshot, with the node that may therefore read it.
CREATE VIEW snapshot_uses AS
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
    SELECT snapshot_id, NULL FROM base_snapshots;
GRANT SELECT ON snapshot_uses TO paddock_system;

-- When a server last reached the database. A gap is an outage of ours.
CREATE TABLE service_clock (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    alive_at timestamptz NOT NULL
);
INSERT INTO service_clock (alive_at) VALUES (now());
GRANT SELECT, UPDATE ON service_clock TO paddock_system;
