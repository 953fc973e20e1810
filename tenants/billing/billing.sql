-- name: LockSpending :one
INSERT INTO spending (tenant_id) VALUES ($1)
ON CONFLICT (tenant_id) DO UPDATE SET cap_cents = spending.cap_cents
RETURNING *;

-- name: GetSpending :one
SELECT * FROM spending WHERE tenant_id = $1;

-- name: SaveSpending :exec
UPDATE spending SET warned = $2, warned_period = $3, warned_limit = $4, holds = $5 WHERE tenant_id = $1;

-- name: SetCap :exec
UPDATE spending SET cap_cents = $2 WHERE tenant_id = $1;

-- name: Watched :many
SELECT tenant_id FROM spending WHERE holds <> '{}' OR overdue_since IS NOT NULL;

-- name: TenantName :one
SELECT name FROM tenants WHERE id = $1;

-- name: OpenAccounts :exec
INSERT INTO stripe_accounts (tenant_id, refresh_at, due_at)
SELECT t.id, @now, @now FROM tenants t
WHERE NOT EXISTS (SELECT FROM stripe_accounts a WHERE a.tenant_id = t.id)
ON CONFLICT DO NOTHING;

-- name: OpenAccount :exec
INSERT INTO stripe_accounts (tenant_id, refresh_at, due_at) SELECT id, @now, @now FROM tenants WHERE id = @tenant ON CONFLICT DO NOTHING;

-- name: GetAccount :one
SELECT * FROM stripe_accounts WHERE tenant_id = $1;

-- name: TakeDue :many
UPDATE stripe_accounts SET due_at = @again
WHERE tenant_id IN (SELECT d.tenant_id FROM stripe_accounts d WHERE d.due_at <= @now ORDER BY d.due_at LIMIT @batch FOR UPDATE SKIP LOCKED)
RETURNING tenant_id;

-- name: Lease :one
UPDATE stripe_accounts SET leased_until = @until WHERE tenant_id = @tenant_id AND leased_until <= @now RETURNING *;

-- name: LockLease :one
SELECT * FROM stripe_accounts WHERE tenant_id = $1 AND leased_until = $2 FOR UPDATE;

-- name: EndLease :exec
UPDATE stripe_accounts SET leased_until = 'epoch', due_at = @due_at, failure = @failure
WHERE tenant_id = @tenant_id AND leased_until = @until;

-- name: SetCustomer :one
UPDATE stripe_accounts SET customer_id = coalesce(customer_id, @customer_id) WHERE tenant_id = @tenant_id RETURNING customer_id;

-- name: Notice :one
UPDATE stripe_accounts SET notices = notices + 1 WHERE customer_id = $1 RETURNING tenant_id;

-- name: RefreshBy :exec
UPDATE stripe_accounts SET refresh_at = least(refresh_at, @at), due_at = least(due_at, @at) WHERE tenant_id = @tenant_id;

-- name: SetOverdue :execrows
UPDATE spending SET overdue_since = sqlc.narg(since) WHERE tenant_id = @tenant_id AND (overdue_since IS NULL) <> (sqlc.narg(since)::timestamptz IS NULL);

-- name: SaveRefresh :exec
UPDATE stripe_accounts SET subscription_id = $2, plan = $3, ending = $4, notices_seen = $5, refresh_at = $6, terms = $7 WHERE tenant_id = $1;

-- name: Subscribers :many
SELECT a.* FROM stripe_accounts a WHERE EXISTS (SELECT FROM billing_periods p WHERE p.tenant_id = a.tenant_id) ORDER BY a.tenant_id;

-- name: Periods :many
SELECT * FROM billing_periods WHERE tenant_id = $1 ORDER BY n;

-- name: OpenPeriod :one
SELECT p.* FROM billing_periods p JOIN stripe_accounts a USING (tenant_id, subscription_id)
WHERE p.tenant_id = $1 ORDER BY p.n DESC LIMIT 1;

-- name: SavePeriod :exec
INSERT INTO billing_periods (tenant_id, n, starts_at, ends_at, subscription_id, cpu_used, counted)
VALUES ($1, $2, $3, $4, $5, $6, $7)
ON CONFLICT (tenant_id, n) DO UPDATE SET ends_at = excluded.ends_at, counted = excluded.counted;

-- name: AddEvent :exec
INSERT INTO meter_events (tenant_id, identifier, meter, value, period_end) VALUES ($1, $2, $3, $4, $5);

-- name: Events :many
SELECT * FROM meter_events WHERE tenant_id = $1 ORDER BY n;

-- name: SaveAttempt :exec
UPDATE meter_events SET attempts = $3, doubt_since = $4, doubt_until = $5 WHERE tenant_id = $1 AND n = $2;

-- name: DeleteEvent :exec
DELETE FROM meter_events WHERE tenant_id = $1 AND n = $2;

-- name: Backlog :one
SELECT (SELECT count(*) FROM meter_events) AS events, (SELECT count(*) FROM stripe_accounts WHERE failure <> '') AS failing;

-- name: RealignAll :exec
UPDATE stripe_accounts SET realign_at = $1, notices = notices + 1, leased_until = 'epoch';

-- name: SaveAhead :exec
UPDATE stripe_accounts SET ahead = $2, realign_at = NULL WHERE tenant_id = $1;

-- name: ForgetDoubts :exec
UPDATE meter_events SET doubt_since = NULL, doubt_until = NULL, identifier = identifier || '-r' WHERE tenant_id = $1;

-- name: SetEventValue :exec
UPDATE meter_events SET value = $3 WHERE tenant_id = $1 AND n = $2;
