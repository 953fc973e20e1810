-- What an operator and the servers decide about nodes, and where tenants may be placed.

-- +goose Up
ALTER TABLE nodes
    ADD labels          jsonb NOT NULL DEFAULT '{}',
    ADD version         text NOT NULL DEFAULT '',
    -- open, cordoned (it gets no new sandbox) or draining (its sandboxes are moved too).
    ADD intent          text NOT NULL DEFAULT 'open' CHECK (intent IN ('open', 'cordoned', 'draining')),
    ADD drain_failure   text NOT NULL DEFAULT '',
    -- Its last heartbeat said that the worker was stopping.
    ADD away            boolean NOT NULL DEFAULT false,
    -- While this is set its lease is not renewed, and its sandboxes are recovered elsewhere.
    ADD lost_at         timestamptz,
    ADD revoked_at      timestamptz,
    -- VMs that the database does not know are deleted, not paused, until it reports none.
    ADD discard_unknown boolean NOT NULL DEFAULT false,
    -- Of its rows in node_snapshots.
    ADD cache_digest    bytea NOT NULL DEFAULT '',
    SET (fillfactor = 30);
CREATE INDEX ON nodes (id) WHERE lost_at IS NOT NULL OR revoked_at IS NOT NULL OR intent = 'draining';

CREATE TABLE node_snapshots (
    snapshot_id text NOT NULL,
    node_id     text NOT NULL REFERENCES nodes ON DELETE CASCADE,
    PRIMARY KEY (snapshot_id, node_id)
);
CREATE INDEX ON node_snapshots (node_id);
GRANT SELECT ON node_snapshots TO paddock_tenant;
GRANT SELECT, INSERT, DELETE ON node_snapshots TO paddock_system;

-- The sandboxes that were taken from a lost node. It must obey a stop of each before it gets a lease again.
CREATE TABLE strays (
    node_id    text NOT NULL REFERENCES nodes ON DELETE CASCADE,
    sandbox_id text NOT NULL,
    seq        bigint NOT NULL,
    tenant_id  text NOT NULL DEFAULT current_setting('paddock.tenant'),
    PRIMARY KEY (node_id, sandbox_id, seq)
);
CALL protect_table('strays', 'INSERT');

CREATE TABLE residencies (
    tenant_id   text PRIMARY KEY REFERENCES tenants,
    -- Its sandboxes, builds and pools run only on nodes with all of these.
    node_labels jsonb NOT NULL,
    bucket      text NOT NULL
);
CALL protect_table('residencies', 'SELECT');

ALTER TABLE service_clock
    -- Since when some server has reached the database with no gap, and most nodes have reported.
    ADD healthy_since   timestamptz NOT NULL DEFAULT now(),
    -- Set between the two steps of a restore.
    ADD restoring_since timestamptz;
