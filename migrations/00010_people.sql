-- People, their teams and sign-ins, and each team's single sign-on.

-- +goose Up

-- A row exists only once its address is proven.
CREATE TABLE people (
    id            text PRIMARY KEY,
    email         text NOT NULL UNIQUE, -- in lower case
    name          text NOT NULL,
    password_hash text NOT NULL,        -- a PHC string, or empty for none
    created_at    timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE operators (
    email      text PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now()
);

-- A member is a person, a user of the team's own provider, or both. A removed
-- one's row stays, for the audit log to name, and so that it cannot simply join again.
CREATE TABLE members (
    id          text PRIMARY KEY,
    tenant_id   text NOT NULL REFERENCES tenants ON DELETE CASCADE,
    person_id   text REFERENCES people,
    sso_issuer  text NOT NULL DEFAULT '',
    sso_subject text NOT NULL DEFAULT '',
    email       text NOT NULL,
    name        text NOT NULL,
    role        text NOT NULL CHECK (role IN ('owner', 'admin', 'developer', 'viewer')),
    created_at  timestamptz NOT NULL DEFAULT now(),
    removed_at  timestamptz,
    CHECK (role <> 'owner' OR person_id IS NOT NULL)
);
CREATE INDEX members_by_email ON members (tenant_id, email);
CREATE UNIQUE INDEX members_by_person ON members (person_id, tenant_id) WHERE removed_at IS NULL;
CREATE UNIQUE INDEX members_by_identity ON members (tenant_id, sso_issuer, sso_subject) WHERE removed_at IS NULL AND sso_issuer <> '';
CALL protect_table('members', 'SELECT, INSERT, UPDATE');

-- Set for a personal key, which ends with the membership.
ALTER TABLE api_keys ADD member_id text;
CREATE INDEX api_keys_by_member ON api_keys (member_id) WHERE member_id IS NOT NULL;

CREATE TABLE invitations (
    id         text PRIMARY KEY,
    tenant_id  text NOT NULL REFERENCES tenants ON DELETE CASCADE,
    email      text NOT NULL,
    role       text NOT NULL,
    hash       bytea NOT NULL UNIQUE, -- SHA-256 of the link's token
    member_id  text,                  -- who sent it; NULL for the operator
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    UNIQUE (tenant_id, email)
);
CALL protect_table('invitations');

-- A sign-in is a person's, and opens all of their teams, or it came through
-- a team's provider, and is one member's.
CREATE TABLE sign_ins (
    id         text PRIMARY KEY,
    hash       bytea NOT NULL UNIQUE, -- SHA-256 of the cookie
    person_id  text REFERENCES people ON DELETE CASCADE,
    member_id  text REFERENCES members ON DELETE CASCADE,
    ip         text NOT NULL,
    user_agent text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    seen_at    timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    CHECK ((person_id IS NULL) <> (member_id IS NULL))
);
CREATE INDEX sign_ins_by_person ON sign_ins (person_id);
CREATE INDEX sign_ins_by_member ON sign_ins (member_id);

-- Links that work once, and prove that their holder reads an address's mail.
CREATE TABLE account_links (
    hash       bytea PRIMARY KEY,
    purpose    text NOT NULL,
    email      text NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX account_links_by_email ON account_links (email);

CREATE TABLE throttles (
    hash      bytea PRIMARY KEY, -- of what is counted, and for whom
    count     integer NOT NULL,
    resets_at timestamptz NOT NULL
);

GRANT SELECT, INSERT, UPDATE, DELETE ON people, operators, sign_ins, account_links, throttles TO paddock_system;

CREATE TABLE sso_connections (
    tenant_id       text PRIMARY KEY REFERENCES tenants ON DELETE CASCADE,
    revision        text NOT NULL, -- changes with the provider's settings
    issuer          text NOT NULL,
    issuer_since    timestamptz NOT NULL DEFAULT now(), -- no earlier sign-in counts
    client_id       text NOT NULL,
    sealed_secret   bytea NOT NULL, -- under a key that only the secret store has
    extra_scopes    text[] NOT NULL,
    tested_at       timestamptz,
    groups_claim    text NOT NULL DEFAULT 'groups',
    group_roles     jsonb NOT NULL DEFAULT '{}',
    default_role    text NOT NULL DEFAULT 'viewer', -- empty admits only the groups
    max_age_seconds integer NOT NULL DEFAULT 86400,
    enforced        boolean NOT NULL DEFAULT false
);
CALL protect_table('sso_connections');

CREATE TABLE sso_domains (
    tenant_id text NOT NULL REFERENCES tenants ON DELETE CASCADE,
    domain    text NOT NULL,
    token     text NOT NULL,
    proven_at timestamptz,
    PRIMARY KEY (tenant_id, domain)
);
CREATE INDEX sso_domains_proven ON sso_domains (domain) WHERE proven_at IS NOT NULL;
CALL protect_table('sso_domains');
