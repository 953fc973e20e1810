-- Who may use the job queue, whose tables River has made by now.

-- +goose Up
-- +goose StatementBegin
DO $$
DECLARE
    name text;
BEGIN
    FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename LIKE 'river\_%' LOOP
        EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %I TO paddock_system', name);
    END LOOP;
    FOR name IN SELECT sequencename FROM pg_sequences WHERE schemaname = current_schema() AND sequencename LIKE 'river\_%' LOOP
        EXECUTE format('GRANT USAGE ON SEQUENCE %I TO paddock_system, paddock_tenant', name);
    END LOOP;
    -- A tenant's transaction adds jobs that name that tenant. River's insert is an upsert, so it needs UPDATE.
    ALTER TABLE river_job ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE POLICY tenant_rows ON river_job TO paddock_tenant USING (args ->> 'tenant' = current_setting('paddock.tenant', true));
    CREATE POLICY system_rows ON river_job TO paddock_system USING (true);
    GRANT SELECT, INSERT, UPDATE ON river_job TO paddock_tenant;
END
$$;
-- +goose StatementEnd
