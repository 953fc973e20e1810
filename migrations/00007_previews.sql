-- Who may reach a sandbox's ports through its host names.

-- +goose Up
CREATE TABLE previews (
    sandbox_id   text NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    -- Port 0 holds the setting for every port that has no row of its own.
    port         integer NOT NULL CHECK (port BETWEEN 0 AND 65535),
    tenant_id    text NOT NULL REFERENCES tenants,
    subject      text NOT NULL,
    public       boolean NOT NULL,
    public_until timestamptz,
    rewrite_host boolean NOT NULL,
    -- For port 0: the Host that guests are sent, with ${PORT} in it. Empty leaves it.
    host_mask    text NOT NULL,
    -- Every link to the port names it, so a new one ends them all.
    nonce        text NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (sandbox_id, port)
);
CALL protect_table('previews');
