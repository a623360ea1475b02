-- Brings the schema {name} to forj's format {version}. It is safe to run again, and beside itself.
DO $migration$
DECLARE
    stored integer := 0;
    old_tables oid[];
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
old_tables := ARRAY(SELECT oid FROM pg_class WHERE relnamespace = '{quoted}'::regnamespace);

{steps}
IF stored < {version} THEN
    UPDATE forj.format SET version = {oldest}, latest = {version};
END IF;

{functions}
-- A role has the same rights on a new table as on the jobs' bodies, which are the most private.
FOR granted IN
    SELECT added.oid::regclass AS name, privilege_type AS action,
        CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
    FROM pg_class AS added, pg_class AS bodies,
        aclexplode(coalesce(bodies.relacl, acldefault('r', bodies.relowner)))
    WHERE stored > 0 AND bodies.oid = 'forj.bodies'::regclass AND added.relkind = 'r'
        AND added.relnamespace = bodies.relnamespace AND added.oid <> ALL(old_tables)
LOOP
    EXECUTE format('GRANT %s ON %s TO %s', granted.action, granted.name, granted.role);
    IF granted.action = 'INSERT' THEN
        EXECUTE 'GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {quoted} TO ' || granted.role;
    END IF;
END LOOP;
END $migration$;
