SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
CREATE SCHEMA forj;
CREATE FUNCTION forj.clock(known_format integer) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    stored integer := (SELECT version FROM forj.format);
BEGIN
    IF stored > known_format THEN
        RAISE EXCEPTION 'forj: this store has the newer format %', stored USING ERRCODE = 'FJ001';
    END IF;
    RETURN floor(date_part('epoch', clock_timestamp()) * 1000);
END $$;
CREATE FUNCTION forj.enter(for_queue text, known_format integer, turn text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM set_config('plan_cache_mode', 'force_generic_plan', true),
        set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
        set_config('enable_sort', 'off', true), set_config('enable_mergejoin', 'off', true),
        set_config('enable_hashjoin', 'off', true), set_config('jit', 'off', true),
        set_config('max_parallel_workers_per_gather', '0', true),
        -- A worker that freezes with the lock loses its connection.
        set_config('idle_in_transaction_session_timeout', '2s', true),
        set_config('tcp_user_timeout', '5s', true), set_config('lock_timeout', '3s', true);
    IF turn = 'shared' THEN
        PERFORM pg_advisory_xact_lock_shared(forj.lock_key('jobs', for_queue));
    ELSIF turn = 'alone' THEN
        PERFORM pg_advisory_xact_lock(forj.lock_key('jobs', for_queue));
    END IF;
    RETURN forj.clock(known_format);
END $$;
CREATE FUNCTION forj.exchange(for_queue text, claim text, wanted integer, lease bigint, now bigint, done_ids text[], done_tokens text[], results text[], details text[], since bigint, priorities bigint[], seqs bigint[], OUT settled text[], OUT numbers bigint[], OUT ids text[], OUT headers bytea[], OUT payloads bytea[], OUT clock bigint, OUT next_due_at bigint, OUT next_chore_at bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    head tid[] := '{}';
    last bigint[] := ARRAY[coalesce(priorities[1], -1), coalesce(seqs[1], 0)];
    is_plain boolean;
    ended_for text[]; -- tenants, one for each job
    started_for text[];
BEGIN
    WITH ended AS (
        UPDATE forj.jobs AS job
        SET state = 'succeeded', position = now, changed_at = now, token = '', attempts = 1,
            history = '[1,"succeeded",' || job.changed_at || ',' || now || ',"' || job.token || '",'
                || done.detail || E']\n'
        FROM unnest(done_ids, done_tokens, results, details) AS done (id, token, result, detail),
            LATERAL (
                SELECT ctid FROM forj.jobs
                WHERE seq = (SELECT seq FROM forj.bodies WHERE queue = for_queue AND id = done.id)
                LIMIT 1
            ) AS found
        WHERE job.ctid = found.ctid AND job.token = done.token
            AND job.controls = '' AND job.history = '' AND job.cancelling = 0
        RETURNING job.id, job.tenant, done.result
    )
    SELECT coalesce(array_agg(id), '{}'), array_agg(result),
        array_agg(tenant) FILTER (WHERE tenant IS NOT NULL)
    INTO settled, results, ended_for FROM ended;
    IF '' <> ANY(results) THEN
        UPDATE forj.bodies AS body SET result = decode(done.result, 'hex')
        FROM unnest(settled, results) AS done (id, result), LATERAL (
            SELECT ctid FROM forj.bodies WHERE queue = for_queue AND id = done.id LIMIT 1
        ) AS found
        WHERE done.result <> '' AND body.ctid = found.ctid;
    END IF;
    SELECT now, (SELECT min(due_at) FROM forj.chores WHERE queue = for_queue),
        (SELECT min(due_at) FROM forj.timers WHERE queue = for_queue),
        cardinality(settled) = cardinality(done_ids)
            AND NOT EXISTS (SELECT FROM forj.notes WHERE queue = for_queue AND name = 'paused')
            AND NOT EXISTS (SELECT FROM forj.jobs WHERE queue = for_queue AND state = 'suspect')
            AND (
                SELECT count((
                    SELECT min(position) FROM forj.jobs
                    WHERE queue = for_queue AND state = timed AND position BETWEEN since AND now
                )) FROM unnest('{delayed,retrying,running}'::text[]) AS timed
            ) = 0
    INTO clock, next_chore_at, next_due_at, is_plain;
    is_plain := is_plain AND coalesce(next_due_at > now, true);
    FOR n IN 0..cardinality(priorities) LOOP
        EXIT WHEN cardinality(head) = wanted OR NOT is_plain;
        SELECT head || array_agg(ctid), coalesce(bool_and(controls = ''), true),
            coalesce(max(ARRAY[position, seq]), last)
        INTO head, is_plain, last
        FROM (
            SELECT ctid, controls, position, seq FROM forj.jobs
            WHERE queue = for_queue AND state = 'waiting'
                AND (position, seq) > (coalesce(priorities[n], -1), coalesce(seqs[n], 0))
                AND position < coalesce(priorities[n + 1], 100)
            ORDER BY position, seq LIMIT wanted - cardinality(head) FOR NO KEY UPDATE SKIP LOCKED
        ) AS first;
    END LOOP;
    IF is_plain THEN
        WITH started AS (
            UPDATE forj.jobs AS job
            SET state = 'running', position = now + lease, changed_at = now, token = claim
            FROM unnest(head) AS place,
                LATERAL (SELECT changed_at FROM forj.jobs WHERE ctid = place LIMIT 1) AS ready
            WHERE job.ctid = place
            RETURNING seq, id, tenant, priority, attempts, unknown_since,
                ready.changed_at AS ready_at
        )
        SELECT coalesce(array_agg(id), '{}'), array_agg(header), array_agg(payload),
            array_agg(ARRAY[priority, seq, attempts, ready_at, unknown_since]),
            array_agg(tenant) FILTER (WHERE tenant IS NOT NULL)
        INTO ids, headers, payloads, numbers, started_for
        FROM started, LATERAL (
            SELECT header, payload FROM forj.bodies WHERE seq = started.seq LIMIT 1
        ) AS body;
        SELECT CASE
            WHEN (
                SELECT true FROM forj.jobs WHERE queue = for_queue AND state = 'waiting'
                    AND (position, seq) > (last[1], last[2]) ORDER BY position, seq LIMIT 1
            ) THEN now
            WHEN EXISTS (SELECT FROM forj.jobs WHERE queue = for_queue AND state = 'waiting') THEN now
            ELSE least(next_due_at, (
                SELECT min((
                    SELECT min(position) FROM forj.jobs WHERE queue = for_queue AND state = timed
                )) FROM unnest('{delayed,retrying,running}'::text[]) AS timed
            ))
        END INTO next_due_at;
    END IF;
    INSERT INTO forj.deltas SELECT for_queue, state, change
    FROM (SELECT coalesce(cardinality(ids), 0), cardinality(settled)) AS moved (started, ended),
        LATERAL (
            VALUES ('waiting', -started), ('running', started - ended), ('succeeded', ended)
        ) AS changes (state, change)
    WHERE change <> 0;
    IF started_for IS NOT NULL OR ended_for IS NOT NULL THEN
        INSERT INTO forj.tenant_deltas SELECT for_queue, tenant, state, sum(change)
        FROM (
            VALUES (started_for, 'waiting', -1), (started_for, 'running', 1),
                (ended_for, 'running', -1), (ended_for, 'succeeded', 1)
        ) AS changes (tenants, state, change), unnest(tenants) AS tenant
        GROUP BY tenant, state HAVING sum(change) <> 0;
    END IF;
END $$;
CREATE FUNCTION forj.fold_counts(for_queue text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    spent tid[];
BEGIN
    IF pg_try_advisory_xact_lock(forj.lock_key('counts', for_queue)) THEN
        WITH folded AS (DELETE FROM forj.deltas WHERE queue = for_queue RETURNING state, jobs)
        INSERT INTO forj.totals SELECT for_queue, state, sum(jobs) FROM folded GROUP BY state
        ON CONFLICT (queue, state) DO UPDATE SET jobs = totals.jobs + excluded.jobs;
        WITH folded AS (
            DELETE FROM forj.tenant_deltas WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM forj.tenant_deltas WHERE queue = for_queue LIMIT 100000
            )) RETURNING tenant, state, jobs
        ), summed AS (
            INSERT INTO forj.tenant_totals AS total
            SELECT for_queue, tenant, state, sum(jobs) FROM folded GROUP BY tenant, state
            ON CONFLICT (queue, tenant, state) DO UPDATE SET jobs = total.jobs + excluded.jobs
            RETURNING ctid AS place, jobs
        )
        SELECT ARRAY(SELECT place FROM summed WHERE jobs = 0) INTO spent;
        DELETE FROM forj.tenant_totals WHERE ctid = ANY(spent);
    END IF;
END $$;
CREATE FUNCTION forj.header_of(for_queue text, job_id text) RETURNS bytea
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN coalesce(
        (SELECT header FROM forj.bodies WHERE queue = for_queue AND id = job_id),
        (SELECT header FROM forj.taken_ids WHERE queue = for_queue AND id = job_id)
    );
END $$;
CREATE FUNCTION forj.insert_jobs(for_queue text, jobs jsonb, bytes bytea, now bigint) RETURNS integer[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    taken integer[];
BEGIN
    WITH given AS MATERIALIZED (
        SELECT nextval('forj.jobs_seq_seq') AS seq, (job->>0)::integer AS index, job->>1 AS id,
            job->>2 AS name, job->>3 AS tenant, (job->>4)::integer AS priority,
            greatest(now + (job->>5)::bigint, (job->>6)::bigint) AS due_at, job->>7 AS controls,
            job->11 AS labels, job->12 = 'true' AS is_chosen,
            substr(bytes, (job->>8)::integer, (job->>9)::integer) AS header,
            substr(bytes, (job->>8)::integer + (job->>9)::integer, (job->>10)::integer) AS payload
        FROM jsonb_array_elements(jobs) AS job
    ), admitted AS (
        INSERT INTO forj.bodies (seq, queue, id, tenant, recency, header, payload)
        SELECT seq, for_queue, id, tenant, CASE WHEN tenant IS NOT NULL THEN -now END,
            header, payload
        FROM given WHERE CASE WHEN is_chosen THEN forj.header_of(for_queue, id) IS NULL ELSE true END
        ON CONFLICT DO NOTHING RETURNING seq
    ), stored AS (
        INSERT INTO forj.jobs (
            seq, queue, id, name, tenant, priority, controls, enqueued_at, changed_at, due_at,
            state, position
        )
        SELECT seq, for_queue, id, name, tenant, priority, controls, now, now, due_at,
            CASE WHEN due_at > now THEN 'delayed' ELSE 'waiting' END,
            CASE WHEN due_at > now THEN due_at ELSE priority END
        FROM given WHERE (seq IN (SELECT seq FROM admitted)) IS TRUE RETURNING tenant, state
    ), labelled AS (
        INSERT INTO forj.labels SELECT seq, decode(label, 'hex'), for_queue
        FROM given, jsonb_array_elements_text(labels) AS label
        WHERE labels <> '[]' AND (seq IN (SELECT seq FROM admitted)) IS TRUE
    ), owned AS (
        INSERT INTO forj.tenant_deltas SELECT for_queue, tenant, state, count(*) FROM stored
        WHERE tenant IS NOT NULL GROUP BY tenant, state
    ), counted AS (
        INSERT INTO forj.deltas SELECT for_queue, state, count(*), true FROM stored GROUP BY state
    )
    SELECT ARRAY(SELECT index FROM given WHERE seq NOT IN (SELECT seq FROM admitted)) INTO taken;
    RETURN taken;
END $$;
CREATE FUNCTION forj.lock_key(purpose text, for_queue text) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT hashtextextended('forj.lock ' || purpose || for_queue, 0) $$;
CREATE FUNCTION forj.push(for_queue text, jobs jsonb, bytes bytea, now bigint) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
DECLARE
    job jsonb;
    holder text;
    indexes integer[] := '{}';
    twins text[] := '{}';
BEGIN
    IF NOT jobs @? 'strict $[*] ? (@.size() > 13)' THEN
        indexes := forj.insert_jobs(for_queue, jobs, bytes, now);
        IF indexes = '{}' THEN RETURN '[]'; END IF;
        twins := ARRAY(SELECT jobs->index->>1 FROM unnest(indexes) AS index);
    ELSE
        FOR job IN SELECT jsonb_array_elements(jobs) LOOP
            holder := CASE
                WHEN job->>14 = '0'
                THEN forj.take_exclusive_key(for_queue, job->>13, job->>1, now, job->15 = 'true')
                WHEN job->>13 IS NOT NULL
                THEN forj.take_key(for_queue, job->>13, job->>1, (job->>14)::bigint, now)
            END;
            -- The key's last holder may have ended since this push began.
            now := greatest(now, forj.clock(NULL));
            IF holder <> job->>1 THEN
                IF forj.header_of(for_queue, job->>1) IS NOT NULL THEN holder := job->>1; END IF;
            ELSIF forj.insert_jobs(for_queue, jsonb_build_array(job), bytes, now) = '{}' THEN
                CONTINUE;
            ELSIF holder IS NULL THEN
                DELETE FROM forj.notes WHERE queue = for_queue AND name = job->>13;
            END IF;
            indexes := indexes || (job->>0)::integer;
            twins := twins || coalesce(holder, job->>1);
        END LOOP;
    END IF;
    RETURN (
        SELECT coalesce(json_agg(json_build_array(
            twin.index, twin.id, convert_from(forj.header_of(for_queue, twin.id), 'UTF8')
        )), '[]')
        FROM unnest(indexes, twins) AS twin (index, id)
    );
END $_$;
CREATE FUNCTION forj.renew(for_queue text, ids text[], tokens text[], reports text[], lease bigint, now bigint) RETURNS integer[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    job record;
    answers integer[] := '{}';
BEGIN
    FOR n IN 1..cardinality(ids) LOOP
        SELECT seq, position, progress, cancelling INTO job FROM forj.jobs
        WHERE seq = (SELECT seq FROM forj.bodies WHERE queue = for_queue AND id = ids[n])
            AND token = tokens[n];
        answers[n] := job.cancelling;
        IF NOT FOUND THEN
            CONTINUE;
        ELSIF reports[n] NOT IN ('', job.progress) THEN
            UPDATE forj.jobs SET position = now + lease, progress = reports[n]
            WHERE seq = job.seq AND token = tokens[n];
        -- Each write leaves a dead row, so a lease that is as good as new is left alone.
        ELSIF abs(now + lease - job.position) > lease / 10 THEN
            UPDATE forj.jobs SET position = now + lease WHERE seq = (
                SELECT seq FROM forj.jobs WHERE seq = job.seq AND token = tokens[n]
                FOR UPDATE SKIP LOCKED
            );
        END IF;
    END LOOP;
    RETURN answers;
END $$;
CREATE FUNCTION forj.take_exclusive_key(for_queue text, key text, job_id text, now bigint, pins boolean) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    holder text;
BEGIN
    LOOP
        holder := forj.take_key(for_queue, key, job_id, 0, now);
        EXIT WHEN holder IS NULL;
        -- Go round again only if the holder has started, and so given up the key, just now.
        IF NOT pins OR forj.will_start(for_queue, holder, pins) OR EXISTS (
            SELECT FROM forj.notes WHERE queue = for_queue AND name = key AND text = holder
        ) THEN
            RETURN holder;
        END IF;
    END LOOP;
    holder := (SELECT text FROM forj.notes WHERE queue = for_queue AND name = key || '/started');
    IF holder IS NULL OR NOT forj.will_start(for_queue, holder, pins) THEN RETURN NULL; END IF;
    DELETE FROM forj.notes WHERE queue = for_queue AND name = key;
    RETURN holder;
END $$;
CREATE FUNCTION forj.take_key(for_queue text, key text, job_id text, lifetime bigint, now bigint) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    holder record;
BEGIN
    LOOP
        INSERT INTO forj.notes VALUES (for_queue, key, job_id, now + nullif(lifetime, 0))
        ON CONFLICT DO NOTHING;
        IF FOUND THEN RETURN NULL; END IF;
        SELECT * INTO holder FROM forj.notes WHERE queue = for_queue AND name = key;
        IF FOUND AND coalesce(holder.expires_at > now, true) THEN RETURN holder.text; END IF;
        DELETE FROM forj.notes WHERE queue = for_queue AND name = key AND expires_at <= now;
    END LOOP;
END $$;
CREATE FUNCTION forj.wake(for_queue text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF pg_try_advisory_xact_lock(forj.lock_key('wake' || forj.clock(NULL) / 100, for_queue)) THEN
        PERFORM pg_notify('forj.wake', for_queue);
    END IF;
END $$;
CREATE FUNCTION forj.wake_at_commit() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM forj.wake(NEW.queue);
    RETURN NULL;
END $$;
CREATE FUNCTION forj.will_start(for_queue text, job_id text, pins boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    job_seq bigint := (SELECT seq FROM forj.bodies WHERE queue = for_queue AND id = job_id);
    too_late text[] := '{running,succeeded,failed,cancelled}';
BEGIN
    IF pins THEN
        PERFORM FROM forj.jobs WHERE seq = job_seq AND state <> ALL(too_late) FOR KEY SHARE;
    END IF;
    RETURN EXISTS (SELECT FROM forj.jobs WHERE seq = job_seq AND state <> ALL(too_late));
END $$;
CREATE TABLE forj.bodies (
    seq bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    tenant text COLLATE pg_catalog."C",
    recency bigint,
    header bytea NOT NULL,
    result bytea,
    payload bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', vacuum_truncate='false');
CREATE TABLE forj.chores (
    queue text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    due_at bigint NOT NULL,
    state text,
    header bytea,
    result bytea
)
WITH (vacuum_truncate='false');
CREATE TABLE forj.deltas (
    queue text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    jobs bigint NOT NULL,
    wakes boolean DEFAULT false NOT NULL
)
WITH (vacuum_truncate='false');
ALTER TABLE ONLY forj.deltas REPLICA IDENTITY FULL;
CREATE TABLE forj.totals (
    queue text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    jobs bigint NOT NULL
);
CREATE VIEW forj.counts AS
 SELECT parts.queue,
    parts.state,
    (sum(parts.jobs))::bigint AS jobs
   FROM ( SELECT totals.queue,
            totals.state,
            totals.jobs
           FROM forj.totals
        UNION ALL
         SELECT deltas.queue,
            deltas.state,
            deltas.jobs
           FROM forj.deltas) parts
  GROUP BY parts.queue, parts.state;
CREATE TABLE forj.format (
    version integer NOT NULL,
    latest integer
);
ALTER TABLE ONLY forj.format REPLICA IDENTITY FULL;
CREATE TABLE forj.jobs (
    seq bigint NOT NULL,
    priority integer NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    losses integer DEFAULT 0 NOT NULL,
    cancelling integer DEFAULT 0 NOT NULL,
    "position" bigint NOT NULL,
    enqueued_at bigint NOT NULL,
    changed_at bigint NOT NULL,
    due_at bigint NOT NULL,
    unknown_since bigint DEFAULT 0 NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL,
    tenant text COLLATE pg_catalog."C",
    controls text NOT NULL,
    token text DEFAULT ''::text NOT NULL,
    progress text DEFAULT ''::text NOT NULL,
    history text DEFAULT ''::text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', vacuum_truncate='false');
ALTER TABLE forj.jobs ALTER COLUMN seq ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME forj.jobs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE forj.labels (
    seq bigint NOT NULL,
    label bytea NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.02', vacuum_truncate='false');
ALTER TABLE ONLY forj.labels REPLICA IDENTITY FULL;
CREATE TABLE forj.notes (
    queue text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    text text NOT NULL,
    expires_at bigint
)
WITH (vacuum_truncate='false');
CREATE TABLE forj.parked (
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    jobs bigint NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE forj.slots (
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    held integer NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE forj.starts (
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    number bigint NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE forj.taken_ids (
    queue text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    ended_at bigint NOT NULL,
    header bytea NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE forj.tenant_deltas (
    queue text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    jobs bigint NOT NULL
)
WITH (vacuum_truncate='false');
ALTER TABLE ONLY forj.tenant_deltas REPLICA IDENTITY FULL;
CREATE TABLE forj.tenant_totals (
    queue text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    jobs bigint NOT NULL
)
WITH (vacuum_truncate='false');
CREATE VIEW forj.tenant_counts AS
 SELECT parts.queue,
    parts.tenant,
    parts.state,
    (sum(parts.jobs))::bigint AS jobs
   FROM ( SELECT tenant_totals.queue,
            tenant_totals.tenant,
            tenant_totals.state,
            tenant_totals.jobs
           FROM forj.tenant_totals
        UNION ALL
         SELECT tenant_deltas.queue,
            tenant_deltas.tenant,
            tenant_deltas.state,
            tenant_deltas.jobs
           FROM forj.tenant_deltas) parts
  GROUP BY parts.queue, parts.tenant, parts.state;
CREATE TABLE forj.timers (
    queue text NOT NULL COLLATE pg_catalog."C",
    term text NOT NULL COLLATE pg_catalog."C",
    due_at bigint NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE forj.waiters (
    seq bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    priority integer NOT NULL
)
WITH (vacuum_truncate='false');
INSERT INTO forj.bodies VALUES (1, 'lab.default', 'suspect', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2273757370656374227d');
INSERT INTO forj.bodies VALUES (2, 'lab.default', 'succeeded', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', '\x22646f6e6522', '\x7b226c6162656c223a22737563636565646564227d');
INSERT INTO forj.bodies VALUES (3, 'lab.default', 'failed', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a226661696c6564227d');
INSERT INTO forj.bodies VALUES (4, 'lab.default', 'retrying', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a227265747279696e67227d');
INSERT INTO forj.bodies VALUES (5, 'lab.default', 'snoozed', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a22736e6f6f7a6564227d');
INSERT INTO forj.bodies VALUES (6, 'lab.default', 'relaying', NULL, NULL, '\x7b226e616d65223a22737475636b3a707974686f6e222c22666f6c6c6f775f7570223a7b22636861696e223a5b5b22636861696e6564222c227b5c226e616d655c223a5c22636f6e746578743a73686f775c227d222c35302c302c305d5d7d7d', NULL, '\x7b7d');
INSERT INTO forj.bodies VALUES (7, 'lab.default', 'running', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2272756e6e696e67227d');
INSERT INTO forj.bodies VALUES (8, 'lab.default', 'cancelling', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2263616e63656c6c696e67227d');
INSERT INTO forj.bodies VALUES (9, 'lab.default', 'parked', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a227061726b6564227d');
INSERT INTO forj.bodies VALUES (10, 'lab.default', 'cancelled', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2263616e63656c6c6564227d');
INSERT INTO forj.bodies VALUES (11, 'lab.default', 'delayed', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2264656c61796564227d');
INSERT INTO forj.bodies VALUES (12, 'lab.default', 'waiting', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2277616974696e67227d');
INSERT INTO forj.bodies VALUES (13, 'lab.default', 'detailed', 'acme', -1798698945896, '\x7b226e616d65223a226c6f67696e3a6563686f222c2272657472696573223a322c226261636b6f6666223a7b22696e697469616c223a352e302c22666163746f72223a322e302c226d6178696d756d223a333630302e302c226a6974746572223a302e327d2c2274696d656f7574223a39302e302c2274656e616e74223a2261636d65222c226d65746164617461223a7b225c7530306539223a227b787d227d2c2273656372657473223a5b5b2270617373776f7264225d5d7d', NULL, '\x7b2275736572223a2275222c2270617373776f7264223a2268756e74657232227d');
INSERT INTO forj.bodies VALUES (14, 'mq:lab:orders#audit.ef2cc2', '96e1d51a-65ff-4155-bf55-5d2a1286035c', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393836393839343539313236303120300a226465616422');
INSERT INTO forj.bodies VALUES (15, 'mq:lab:orders#audit.ef2cc2', 'b5f78482-0fd9-4cb2-ac1a-8e7dcaa7867b', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393836393839343539313236303120300a22696e20666c6967687422');
INSERT INTO forj.bodies VALUES (16, 'mq:lab:orders#audit.ef2cc2', '1f79e3a7-ee15-4361-8dd2-29c54892c898', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393836393839343539313236303120300a7b22c3a9223a5b315d7d');
INSERT INTO forj.bodies VALUES (17, 'mq:lab:orders#billing.8e8580', '96e1d51a-65ff-4155-bf55-5d2a1286035c', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393836393839343539313236303120300a226465616422');
INSERT INTO forj.bodies VALUES (18, 'mq:lab:orders#billing.8e8580', 'b5f78482-0fd9-4cb2-ac1a-8e7dcaa7867b', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393836393839343539313236303120300a22696e20666c6967687422');
INSERT INTO forj.bodies VALUES (19, 'mq:lab:orders#billing.8e8580', '1f79e3a7-ee15-4361-8dd2-29c54892c898', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393836393839343539313236303120300a7b22c3a9223a5b315d7d');
INSERT INTO forj.bodies VALUES (20, 'mq:lab:orders#audit.ef2cc2', 'c5bf2bbe-6e6c-465c-85cf-f233b9a69b31', NULL, NULL, '\x7b226e616d65223a226d657373616765227d', NULL, '\x35203137393836393839343539323730333520313537363830303030303030300a2264656c6179656422');
INSERT INTO forj.bodies VALUES (21, 'mq:lab:orders#billing.8e8580', 'c5bf2bbe-6e6c-465c-85cf-f233b9a69b31', NULL, NULL, '\x7b226e616d65223a226d657373616765227d', NULL, '\x35203137393836393839343539323730333520313537363830303030303030300a2264656c6179656422');
INSERT INTO forj.chores VALUES ('lab.default', 'succeeded relaying', 1798698945827, 'succeeded', '\x7b226e616d65223a22737475636b3a707974686f6e222c22666f6c6c6f775f7570223a7b22636861696e223a5b5b22636861696e6564222c227b5c226e616d655c223a5c22636f6e746578743a73686f775c227d222c35302c302c305d5d7d7d', NULL);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'suspect', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'succeeded', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'failed', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'retrying', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'delayed', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'succeeded', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'parked', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'cancelled', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'delayed', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('mq:lab:orders#audit.ef2cc2', 'waiting', 3, true);
INSERT INTO forj.deltas VALUES ('mq:lab:orders#audit.ef2cc2', 'delayed', 1, true);
INSERT INTO forj.format VALUES (2, 2);
INSERT INTO forj.jobs VALUES (1, 50, 0, 2, 0, 50, 1798698945729, 1798698945788, 1798698945729, 0, 'lab.default', 'suspect', 'suspect', 'step:async', NULL, '', '', '', '[1,"lost",1798698945745,1798698945769,"worker/1",{"error":"the worker stopped answering while it ran this job: it was killed, crashed or lost the store"}]
[1,"lost",1798698945769,1798698945788,"worker/2",{"error":"the worker stopped answering while it ran this job: it was killed, crashed or lost the store"}]
');
INSERT INTO forj.jobs VALUES (2, 50, 1, 0, 0, 1798698945792, 1798698945785, 1798698945792, 1798698945785, 0, 'lab.default', 'succeeded', 'succeeded', 'step:async', NULL, '', '', '', '[1,"succeeded",1798698945788,1798698945792,"worker/3",{}]
');
INSERT INTO forj.jobs VALUES (3, 50, 1, 0, 0, 1798698945800, 1798698945796, 1798698945800, 1798698945796, 0, 'lab.default', 'failed', 'failed', 'step:async', NULL, '', '', '', '[1,"failed",1798698945797,1798698945800,"worker/5",{"error":"ValueError: it broke","traceback":"Traceback: here"}]
');
INSERT INTO forj.jobs VALUES (4, 50, 1, 0, 0, 1798698947807, 1798698945803, 1798698945807, 1798698947807, 0, 'lab.default', 'retrying', 'retrying', 'step:async', NULL, '', '', '', '[1,"retried",1798698945805,1798698945807,"worker/7",{"error":"ValueError: it broke","traceback":"Traceback: here"}]
');
INSERT INTO forj.jobs VALUES (5, 50, 0, 0, 0, 1798698947814, 1798698945810, 1798698945814, 1798698947814, 0, 'lab.default', 'snoozed', 'delayed', 'step:async', NULL, '', '', '', '[1,"snoozed",1798698945811,1798698945814,"worker/9",{}]
');
INSERT INTO forj.jobs VALUES (6, 50, 1, 0, 0, 1798698945827, 1798698945816, 1798698945827, 1798698945816, 0, 'lab.default', 'relaying', 'succeeded', 'stuck:python', NULL, 'relay=0', '', '', '[1,"succeeded",1798698945818,1798698945827,"worker/11",{}]
');
INSERT INTO forj.jobs VALUES (7, 50, 0, 0, 0, 1798698947886, 1798698945837, 1798698945852, 1798698945837, 0, 'lab.default', 'running', 'running', 'step:async', NULL, 'c//key=1,r/1/acme/smtp=1', 'worker/13', '1/3', '');
INSERT INTO forj.jobs VALUES (9, 50, 0, 0, 0, 50, 1798698945888, 1798698945888, 1798698945888, 0, 'lab.default', 'parked', 'parked', 'step:async', NULL, 'c//key=1', 'c//key', '', '');
INSERT INTO forj.jobs VALUES (8, 50, 0, 0, 1, 1798698947877, 1798698945870, 1798698945877, 1798698945870, 0, 'lab.default', 'cancelling', 'running', 'step:async', NULL, '', 'worker/14', '', '');
INSERT INTO forj.jobs VALUES (10, 50, 0, 0, 0, 1798698945892, 1798698945891, 1798698945892, 1798698945891, 0, 'lab.default', 'cancelled', 'cancelled', 'step:async', NULL, '', '', '', '');
INSERT INTO forj.jobs VALUES (11, 50, 0, 0, 0, 3375498945894, 1798698945894, 1798698945894, 3375498945894, 0, 'lab.default', 'delayed', 'delayed', 'step:async', NULL, 'u/digest=0', '', '', '');
INSERT INTO forj.jobs VALUES (12, 7, 0, 0, 0, 7, 1798698945895, 1798698945895, 1798698945895, 0, 'lab.default', 'waiting', 'waiting', 'step:async', NULL, '', '', '', '');
INSERT INTO forj.jobs VALUES (13, 50, 0, 0, 0, 50, 1798698945896, 1798698945896, 1798698945896, 0, 'lab.default', 'detailed', 'waiting', 'login:echo', 'acme', '', '', '', '');
INSERT INTO forj.jobs VALUES (14, 3, 0, 0, 0, 3, 1798698945912, 1798698945912, 1798698945912, 0, 'mq:lab:orders#audit.ef2cc2', '96e1d51a-65ff-4155-bf55-5d2a1286035c', 'waiting', 'message', NULL, '', '', '', '');
INSERT INTO forj.jobs VALUES (15, 3, 0, 0, 0, 3, 1798698945912, 1798698945912, 1798698945912, 0, 'mq:lab:orders#audit.ef2cc2', 'b5f78482-0fd9-4cb2-ac1a-8e7dcaa7867b', 'waiting', 'message', NULL, '', '', '', '');
INSERT INTO forj.jobs VALUES (16, 3, 0, 0, 0, 3, 1798698945912, 1798698945912, 1798698945912, 0, 'mq:lab:orders#audit.ef2cc2', '1f79e3a7-ee15-4361-8dd2-29c54892c898', 'waiting', 'message', NULL, '', '', '', '');
INSERT INTO forj.jobs VALUES (19, 3, 0, 0, 0, 3, 1798698945912, 1798698945912, 1798698945912, 0, 'mq:lab:orders#billing.8e8580', '1f79e3a7-ee15-4361-8dd2-29c54892c898', 'waiting', 'message', NULL, '', '', '', '');
INSERT INTO forj.jobs VALUES (20, 5, 0, 0, 0, 3375498945927, 1798698945927, 1798698945927, 3375498945927, 0, 'mq:lab:orders#audit.ef2cc2', 'c5bf2bbe-6e6c-465c-85cf-f233b9a69b31', 'delayed', 'message', NULL, '', '', '', '');
INSERT INTO forj.jobs VALUES (21, 5, 0, 0, 0, 3375498945927, 1798698945927, 1798698945927, 3375498945927, 0, 'mq:lab:orders#billing.8e8580', 'c5bf2bbe-6e6c-465c-85cf-f233b9a69b31', 'delayed', 'message', NULL, '', '', '', '');
INSERT INTO forj.jobs VALUES (18, 3, 0, 0, 0, 1798698947939, 1798698945912, 1798698945939, 1798698945912, 0, 'mq:lab:orders#billing.8e8580', 'b5f78482-0fd9-4cb2-ac1a-8e7dcaa7867b', 'running', 'message', NULL, '', '039919d4f68c', '', '');
INSERT INTO forj.jobs VALUES (17, 3, 1, 0, 0, 1798698945960, 1798698945912, 1798698945960, 1798698945912, 0, 'mq:lab:orders#billing.8e8580', '96e1d51a-65ff-4155-bf55-5d2a1286035c', 'failed', 'message', NULL, '', '', '', '[1,"failed",1798698945939,1798698945960,"039919d4f68c",{"error":"a consumer rejected it"}]
');
INSERT INTO forj.labels VALUES (13, '\xc3a9007b787d003035633462613365', 'lab.default');
INSERT INTO forj.notes VALUES ('lab.default', 'u/digest', 'delayed', NULL);
INSERT INTO forj.notes VALUES ('mq:lab', 'queues', '["orders"]', NULL);
INSERT INTO forj.notes VALUES ('mq:lab:orders', 'settings', '{"max_retries":2,"max_size":9,"keeps_dead":true,"groups":{"audit":"audit.ef2cc2","billing":"billing.8e8580"}}', NULL);
INSERT INTO forj.parked VALUES ('lab.default', 'c//key', 1);
INSERT INTO forj.slots VALUES ('lab.default', 'c//key', 1);
INSERT INTO forj.tenant_deltas VALUES ('lab.default', 'acme', 'waiting', 1);
INSERT INTO forj.totals VALUES ('mq:lab:orders#billing.8e8580', 'delayed', 1);
INSERT INTO forj.totals VALUES ('mq:lab:orders#billing.8e8580', 'running', 1);
INSERT INTO forj.totals VALUES ('mq:lab:orders#billing.8e8580', 'waiting', 1);
INSERT INTO forj.totals VALUES ('mq:lab:orders#billing.8e8580', 'failed', 1);
INSERT INTO forj.waiters VALUES (9, 'lab.default', 'c//key', 50);
SELECT pg_catalog.setval('forj.jobs_seq_seq', 21, true);
ALTER TABLE ONLY forj.bodies
    ADD CONSTRAINT bodies_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY forj.chores
    ADD CONSTRAINT chores_pkey PRIMARY KEY (queue, name);
ALTER TABLE ONLY forj.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY forj.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (queue, name);
ALTER TABLE ONLY forj.parked
    ADD CONSTRAINT parked_pkey PRIMARY KEY (queue, key);
ALTER TABLE ONLY forj.slots
    ADD CONSTRAINT slots_pkey PRIMARY KEY (queue, key);
ALTER TABLE ONLY forj.starts
    ADD CONSTRAINT starts_pkey PRIMARY KEY (queue, key, at, number);
ALTER TABLE ONLY forj.taken_ids
    ADD CONSTRAINT taken_ids_pkey PRIMARY KEY (queue, id);
ALTER TABLE ONLY forj.tenant_totals
    ADD CONSTRAINT tenant_totals_pkey PRIMARY KEY (queue, tenant, state);
ALTER TABLE ONLY forj.timers
    ADD CONSTRAINT timers_pkey PRIMARY KEY (queue, term);
ALTER TABLE ONLY forj.totals
    ADD CONSTRAINT totals_pkey PRIMARY KEY (queue, state);
ALTER TABLE ONLY forj.waiters
    ADD CONSTRAINT waiters_pkey PRIMARY KEY (seq);
CREATE UNIQUE INDEX bodies_by_id ON forj.bodies USING btree (queue, id) WHERE (id IS NOT NULL);
CREATE INDEX bodies_by_tenant ON forj.bodies USING btree (queue, tenant, recency, id) WHERE (tenant IS NOT NULL);
CREATE INDEX chores_by_time ON forj.chores USING btree (queue, due_at) WHERE (due_at IS NOT NULL);
CREATE INDEX deltas_by_queue ON forj.deltas USING btree (queue);
CREATE INDEX jobs_by_state ON forj.jobs USING btree (queue, state, "position", seq) WHERE (state IS NOT NULL);
CREATE INDEX labels_by_job ON forj.labels USING btree (seq);
CREATE INDEX labels_in_order ON forj.labels USING btree (queue, label, seq) WHERE (label IS NOT NULL);
CREATE INDEX notes_by_time ON forj.notes USING btree (queue, expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX taken_ids_by_time ON forj.taken_ids USING btree (queue, ended_at) WHERE (ended_at IS NOT NULL);
CREATE INDEX tenant_deltas_by_tenant ON forj.tenant_deltas USING btree (queue, tenant);
CREATE INDEX timers_by_time ON forj.timers USING btree (queue, due_at) WHERE (due_at IS NOT NULL);
CREATE INDEX waiters_by_key ON forj.waiters USING btree (queue, key, priority, seq) WHERE (key IS NOT NULL);
CREATE CONSTRAINT TRIGGER wake_at_commit AFTER INSERT ON forj.deltas DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (new.wakes) EXECUTE FUNCTION forj.wake_at_commit();
