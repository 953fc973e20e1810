-- Spending caps, subscriptions, the usage on its way to Stripe, and closed tenants.

-- +goose Up
CREATE TABLE spending (
    tenant_id     text PRIMARY KEY REFERENCES tenants,
    cap_cents     bigint CHECK (cap_cents >= 0),
    -- The last warning: its percentage, and the period and limit that it was about.
    warned        integer NOT NULL DEFAULT 0,
    warned_period timestamptz,
    warned_limit  bigint NOT NULL DEFAULT 0,
    -- Since when a payment has been overdue.
    overdue_since timestamptz,
    -- The holds that billing has placed.
    holds         text[] NOT NULL DEFAULT '{}'
);
CREATE INDEX ON spending (tenant_id) WHERE holds <> '{}' OR overdue_since IS NOT NULL;
CALL protect_table('spending', 'SELECT, INSERT, UPDATE');

CREATE TABLE stripe_accounts (
    tenant_id       text PRIMARY KEY REFERENCES tenants,
    customer_id     text UNIQUE,
    -- The subscription in force, if any, its plan, what it charges, and whether it ends with its period.
    subscription_id text NOT NULL DEFAULT '',
    plan            text NOT NULL DEFAULT '',
    terms           jsonb NOT NULL DEFAULT '{}',
    ending          boolean NOT NULL DEFAULT false,
    -- Stripe is read again at refresh_at, or once it has sent more notices than have been seen.
    notices         bigint NOT NULL DEFAULT 0,
    notices_seen    bigint NOT NULL DEFAULT 0,
    refresh_at      timestamptz NOT NULL,
    -- When a job is next added for it. One job at a time holds the lease.
    due_at          timestamptz NOT NULL,
    leased_until    timestamptz NOT NULL DEFAULT 'epoch',
    failure         text NOT NULL DEFAULT '',
    -- After a restore of this database: when to read Stripe's totals, and how far they were found ahead, by meter.
    realign_at      timestamptz,
    ahead           jsonb NOT NULL DEFAULT '{}'
);
CREATE INDEX ON stripe_accounts (due_at);
CALL protect_table('stripe_accounts', 'SELECT, INSERT, UPDATE');

-- A subscription's period. It owes the ledger's rows that begin within it. A tenant's periods never overlap.
CREATE TABLE billing_periods (
    tenant_id       text NOT NULL REFERENCES tenants,
    n               integer NOT NULL,
    starts_at       timestamptz NOT NULL,
    ends_at         timestamptz NOT NULL CHECK (ends_at >= starts_at),
    subscription_id text NOT NULL,
    cpu_used        boolean NOT NULL,
    -- By meter, in the ledger's units: how much of it events have been made from.
    counted         jsonb NOT NULL,
    PRIMARY KEY (tenant_id, n)
);
CALL protect_table('billing_periods', 'SELECT, INSERT, UPDATE');

-- Usage that Stripe is not known to have.
CREATE TABLE meter_events (
    tenant_id   text NOT NULL REFERENCES tenants,
    n           bigint GENERATED ALWAYS AS IDENTITY,
    identifier  text NOT NULL,
    meter       text NOT NULL,
    value       bigint NOT NULL CHECK (value >= 0),
    period_end  timestamptz NOT NULL,
    attempts    integer NOT NULL DEFAULT 0,
    -- The first and the last attempt whose outcome is unknown.
    doubt_since timestamptz,
    doubt_until timestamptz,
    PRIMARY KEY (tenant_id, n)
);
CALL protect_table('meter_events');

-- A tenant that is being deleted, and all that remains of it afterwards.
CREATE TABLE closures (
    tenant       text PRIMARY KEY,
    asked_by     text NOT NULL,
    asked_at     timestamptz NOT NULL,
    -- The step that it has reached, and when a server next takes it.
    step         text NOT NULL,
    due_at       timestamptz NOT NULL,
    failure      text NOT NULL DEFAULT '',
    finished_at  timestamptz
);
CREATE INDEX ON closures (due_at) WHERE finished_at IS NULL;
GRANT SELECT, INSERT, UPDATE ON closures TO paddock_system;

-- A key that could do everything still can.
SET LOCAL ROLE paddock_system;
UPDATE api_keys SET scopes = array_append(scopes, 'billing:write') WHERE cardinality(scopes) = 9 AND subject = '';
RESET ROLE;
