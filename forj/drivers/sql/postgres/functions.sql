-- The store's clock. It refuses a caller that knows only an older format.
CREATE OR REPLACE FUNCTION forj.clock(known_format integer) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    stored integer := (SELECT version FROM forj.format);
BEGIN
    IF stored > known_format THEN
        RAISE EXCEPTION 'forj: this store has the newer format %', stored USING ERRCODE = 'FJ001';
    END IF;
    RETURN floor(date_part('epoch', clock_timestamp()) * 1000);
END $$;

CREATE OR REPLACE FUNCTION forj.lock_key(purpose text, for_queue text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT hashtextextended('forj.lock ' || purpose || for_queue, 0) $$;

-- Begins each of forj's own transactions. Every setting and lock ends with the transaction, as a
-- pooler needs. Plain exchanges share a queue's lock; the shared SQL has it alone.
CREATE OR REPLACE FUNCTION forj.enter(for_queue text, known_format integer, turn text)
RETURNS bigint LANGUAGE plpgsql AS $$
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

-- Commits that notify go one at a time. So of those that commit together only one does, and
-- listeners look again a moment after they are woken. The lock changes ten times a second, since
-- a transaction that makes its constraints immediate takes it long before it commits.
CREATE OR REPLACE FUNCTION forj.wake(for_queue text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_try_advisory_xact_lock(forj.lock_key('wake' || forj.clock(NULL) / 100, for_queue)) THEN
        PERFORM pg_notify('forj.wake', for_queue);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION forj.wake_at_commit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM forj.wake(NEW.queue);
    RETURN NULL;
END $$;

-- Only once, since making a trigger locks its table.
IF NOT EXISTS (
    SELECT FROM pg_trigger WHERE tgrelid = 'forj.deltas'::regclass AND tgname = 'wake_at_commit'
) THEN
    CREATE CONSTRAINT TRIGGER wake_at_commit AFTER INSERT ON forj.deltas
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.wakes)
    EXECUTE FUNCTION forj.wake_at_commit();
END IF;

CREATE OR REPLACE FUNCTION forj.fold_counts(for_queue text) RETURNS void LANGUAGE plpgsql AS $$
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

-- Returns null if the job has taken the key, or else the id that holds it. It locks no live note.
CREATE OR REPLACE FUNCTION forj.take_key(
    for_queue text, key text, job_id text, lifetime bigint, now bigint
) RETURNS text LANGUAGE plpgsql AS $$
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

-- Whether a job has yet to start, or will start again. With `pins`, it then does not start before
-- this transaction has ended: see `_Tables.pinned`.
CREATE OR REPLACE FUNCTION forj.will_start(for_queue text, job_id text, pins boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    job_seq bigint := (SELECT seq FROM forj.bodies WHERE queue = for_queue AND id = job_id);
    too_late text[] := '{running,succeeded,failed,cancelled}';
BEGIN
    IF pins THEN
        PERFORM FROM forj.jobs WHERE seq = job_seq AND state <> ALL(too_late) FOR KEY SHARE;
    END IF;
    RETURN EXISTS (SELECT FROM forj.jobs WHERE seq = job_seq AND state <> ALL(too_late));
END $$;

-- `take_key` for a unique job with no window, whose twin counts only if it is still to start.
CREATE OR REPLACE FUNCTION forj.take_exclusive_key(
    for_queue text, key text, job_id text, now bigint, pins boolean
) RETURNS text LANGUAGE plpgsql AS $$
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

-- The header of the job that has this id, or whose id is still taken; or else null. It looks in
-- both places at one instant, since retention moves an id from the one to the other.
CREATE OR REPLACE FUNCTION forj.header_of(for_queue text, job_id text) RETURNS bytea
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT header FROM forj.bodies WHERE queue = for_queue AND id = job_id),
        (SELECT header FROM forj.taken_ids WHERE queue = for_queue AND id = job_id)
    );
END $$;

-- Inserts the jobs whose ids are free, and returns the indexes of the others.
CREATE OR REPLACE FUNCTION forj.insert_jobs(
    for_queue text, jobs jsonb, bytes bytea, now bigint
) RETURNS integer[] LANGUAGE plpgsql AS $$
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

-- It only inserts, so it can run in an application's transaction, and holds up nothing but a twin.
-- Each job is [index, id, name, tenant, priority, delay, time, controls, where its header begins
-- in `bytes`, that header's length, its payload's length, its labels in hex, whether its caller
-- chose its id]; and a unique one goes on with [its key, that key's window, whether to pin a twin].
-- Returns [index, id, header] of each twin.
CREATE OR REPLACE FUNCTION forj.push(
    for_queue text, jobs jsonb, bytes bytea, now bigint
) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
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
END $$;

-- Returns, for each lease, null if it is refused, or else whether its job is being cancelled.
-- It takes no lock on the queue, so that one frozen process cannot cost the others their leases.
CREATE OR REPLACE FUNCTION forj.renew(
    for_queue text, ids text[], tokens text[], reports text[], lease bigint, now bigint
) RETURNS integer[] LANGUAGE plpgsql AS $$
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

-- The exchange that most jobs need: first attempts that succeeded, and a claim of jobs without
-- controls. Where there is more to do, `ids` is null, and `settled` is all that it has done.
--
-- Until a vacuum, the head of an index is the dead entries of jobs that have left it. So a caller
-- may say since when it knows that nothing fell due, and where in each priority its claims ended.
CREATE OR REPLACE FUNCTION forj.exchange(
    for_queue text, claim text, wanted integer, lease bigint, now bigint,
    done_ids text[], done_tokens text[], results text[], details text[],
    since bigint, priorities bigint[], seqs bigint[],
    OUT settled text[], OUT numbers bigint[], OUT ids text[], OUT headers bytea[],
    OUT payloads bytea[], OUT clock bigint, OUT next_due_at bigint, OUT next_chore_at bigint
) LANGUAGE plpgsql AS $$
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
