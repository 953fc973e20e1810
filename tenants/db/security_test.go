package db_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"paddock/infra/postgres/pgtest"
	"paddock/tenants/db"
	"paddock/tenants/id"
)

// unprotected lists the tables that have a tenant_id, or that the tenant role
// can write, and lack forced row-level security with a policy on the tenant and
// on any subject column. The only other policy allowed is one that reads the
// platform's rows. It also lists views that lend that role their owner's rights.
const unprotected = `
SELECT c.relname::text FROM pg_class c
WHERE c.relkind IN ('r', 'p') AND c.relnamespace = current_schema()::regnamespace
  AND (EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'tenant_id')
       OR has_table_privilege('paddock_tenant', c.oid, 'INSERT, UPDATE, DELETE'))
  AND NOT (c.relrowsecurity AND c.relforcerowsecurity
    AND EXISTS (SELECT FROM pg_policies WHERE tablename = c.relname AND roles = '{paddock_system}')
    AND coalesce((
      SELECT bool_and(qual LIKE '%paddock.tenant%' AND (qual LIKE '%paddock.subject%'
        OR NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'subject')))
      FROM pg_policies WHERE tablename = c.relname AND roles <> '{paddock_system}'
        AND (cmd, qual) IS DISTINCT FROM ('SELECT', '(tenant_id IS NULL)')), false))
UNION
SELECT c.relname::text FROM pg_class c
WHERE c.relkind IN ('v', 'm') AND c.relnamespace = current_schema()::regnamespace
  AND has_table_privilege('paddock_tenant', c.oid, 'SELECT')
  AND NOT coalesce('security_invoker=true' = ANY (c.reloptions), false)
ORDER BY 1`

func TestEveryTenantTableIsProtected(t *testing.T) {
	conn := connect(t, pgtest.URL(t))
	if got, err := texts(t.Context(), conn, unprotected); got != "" || err != nil {
		t.Fatalf("these tables need CALL protect_table: %s (%v)", got, err)
	}
	execute(t, conn, `
		CREATE TABLE bare (tenant_id text);
		CREATE TABLE grown (tenant_id text); CALL protect_table('grown'); ALTER TABLE grown ADD subject text;
		CREATE TABLE redone (tenant_id text); CALL protect_table('redone'); ALTER TABLE redone ADD subject text; CALL protect_table('redone');
		CREATE VIEW lent AS SELECT * FROM api_keys; GRANT SELECT ON lent TO paddock_tenant;
		CREATE TABLE widened (tenant_id text); CALL protect_table('widened'); CREATE POLICY anyone ON widened USING (true)`)
	if got, err := texts(t.Context(), conn, unprotected); got != "bare grown lent widened" {
		t.Errorf("the check finds %q, %v", got, err)
	}
}

func TestAScopeReachesOnlyItsRows(t *testing.T) {
	url, a, b := pgtest.URL(t), id.New[id.Tenant](), id.New[id.Tenant]()
	execute(t, connect(t, url), fmt.Sprintf(`
		CREATE TABLE things (tenant_id text NOT NULL, subject text NOT NULL DEFAULT '', name text);
		CALL protect_table('things');
		INSERT INTO things VALUES ('%s', '', 'a'), ('%[1]s', 'ann', 'a-ann'), ('%[1]s', 'o''\é"; --', 'a-odd'), ('%s', 'ann', 'b-ann')`, a, b))
	database := open(t, url+"&pool_max_conns=1") // each scope follows another on one connection
	ann := db.Scope{Tenant: a, Subject: "ann"}

	for scope, want := range map[db.Scope]string{
		{Tenant: a}:                         "a a-ann a-odd",
		{Tenant: b}:                         "b-ann",
		ann:                                 "a-ann",
		{Tenant: a, Subject: `o'\é"; --`}:   "a-odd",
		{Tenant: a, Subject: "' OR '' = '"}: "",
		{Tenant: id.New[id.Tenant]()}:       "",
	} {
		for _, sql := range []string{
			"SELECT name FROM things ORDER BY name",
			"WITH changed AS (UPDATE things SET name = name RETURNING name) SELECT name FROM changed ORDER BY name",
		} {
			if got, err := inTenant(t, database, scope, sql); got != want || err != nil {
				t.Errorf("%+v: %s: got %q, %v; want %q", scope, sql, got, err, want)
			}
		}
	}
	for _, sql := range []string{
		fmt.Sprintf("INSERT INTO things VALUES ('%s', 'ann')", b),
		fmt.Sprintf("INSERT INTO things VALUES ('%s', '')", a),
		"UPDATE things SET subject = 'bob'",
		"TRUNCATE things",
		"UPDATE audit_log SET actor = ''",
		"DELETE FROM audit_log",
		"DELETE FROM audit_heads",
		"UPDATE api_keys SET scopes = '{}'",
		"UPDATE tenants SET plan = 'pro'",
	} {
		if _, err := inTenant(t, database, ann, sql); err == nil || !strings.Contains(err.Error(), "42501") {
			t.Errorf("%s: got %v, want a refusal", sql, err)
		}
	}
	for _, scope := range []db.Scope{{}, {Tenant: a, Subject: "\x00"}, {Tenant: a, Subject: "\xff"}} {
		if got, err := inTenant(t, database, scope, "SELECT name FROM things"); err == nil {
			t.Errorf("%+v sees %q", scope, got)
		}
	}
	must(t, database.InTenant(t.Context(), ann, func(tx pgx.Tx) error {
		for _, statement := range []string{"RESET ROLE", "COMMIT"} {
			if _, err := tx.Exec(t.Context(), statement); err != nil {
				return err
			}
		}
		got, err := texts(t.Context(), tx, "SELECT name FROM things")
		if got != "" {
			t.Errorf("after its transaction, the connection sees %q", got)
		}
		return err
	}))
	if got, err := texts(t.Context(), database.System(), "SELECT count(*)::text FROM things"); got != "4" {
		t.Errorf("the system sees %s rows, %v", got, err)
	}
}

func TestPoliciesLeaveIndexesUsable(t *testing.T) {
	url := pgtest.URL(t)
	execute(t, connect(t, url), `
		CREATE TABLE things (tenant_id text, subject text, created_at timestamptz, id text);
		CREATE INDEX ON things (tenant_id, created_at, id);
		CALL protect_table('things');
		INSERT INTO things SELECT n % 20, '', now(), n FROM generate_series(1, 10000) n;
		ANALYZE things`)
	plan, err := inTenant(t, open(t, url), db.Scope{Tenant: id.New[id.Tenant](), Subject: "ann"},
		"EXPLAIN SELECT * FROM things WHERE (created_at, id) < (now(), 'x') ORDER BY created_at DESC, id DESC LIMIT 10")
	must(t, err)
	_, condition, _ := strings.Cut(plan, "Index Cond:")
	condition, _, _ = strings.Cut(condition, "Filter:")
	if !strings.Contains(condition, "tenant_id = ") || !strings.Contains(condition, "created_at") {
		t.Errorf("the tenant and the cursor are not both in the index condition: %s", plan)
	}
}
