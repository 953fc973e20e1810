-- What the platform's pools are sized from.

-- +goose Up
-- The platform's templates whose pools on this node may grow.
ALTER TABLE nodes ADD growing_pools text[] NOT NULL DEFAULT '{}';

-- The creates from each of the platform's templates, on all servers. Each counts for less as it ages.
CREATE UNLOGGED TABLE pool_demand (
    template text PRIMARY KEY,
    creates  float8 NOT NULL,
    as_of    timestamptz NOT NULL
);
GRANT SELECT, INSERT, UPDATE ON pool_demand TO paddock_system;
