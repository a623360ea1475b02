-- Brings the schema {name} to forj's format {version}. It is safe to run again, and beside itself.
DO $migration$
DECLARE
    stored integer := 0;
    granted record;
BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('forj.schema', 0));
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{name}') THEN
    CREATE SCHEMA {quoted};
END IF;
IF EXISTS (SELECT FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'format') THEN
    SELECT greatest(version, (to_jsonb(stamp)->>'latest')::integer) INTO stored
    FROM forj.format AS stamp;
END IF;
IF stored > {newest_changed} THEN
    RETURN;
END IF;

{steps}
IF stored < {version} THEN
    UPDATE forj.format SET version = {oldest}, latest = {version};
END IF;

{functions}
-- Whoever could use the jobs before a migration can use what it has added.
FOR granted IN
    SELECT privilege_type AS action,
        CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
    FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    WHERE pg_class.oid = 'forj.jobs'::regclass AND stored BETWEEN 1 AND {version} - 1
LOOP
    EXECUTE 'GRANT ' || granted.action || ' ON ALL TABLES IN SCHEMA {quoted} TO ' || granted.role;
    EXECUTE 'GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {quoted} TO ' || granted.role;
END LOOP;
END $migration$;
