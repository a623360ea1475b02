SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
CREATE SCHEMA forj;
CREATE FUNCTION forj.absorb(for_queue text, job jsonb, bytes bytea, now bigint) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    line text := job->14->>'debounce';
    quiet_at bigint := now + (job->14->>'quiet')::bigint;
    is_resent boolean := quiet_at = now;
    made_at text := left(job->>1, 12);
    kept_for bigint := (job->14->>'ttl')::bigint + coalesce((job->14->>'expires')::bigint, 0);
    last bigint;
    last_id text;
BEGIN
    IF forj.header_of(for_queue, job->>1) IS NOT NULL THEN RETURN job->>1; END IF;
    -- This row's lock makes the dispatches of one key go one at a time, so the last to commit wins.
    INSERT INTO forj.notes AS note
    VALUES (for_queue, line, concat_ws(' ', quiet_at, made_at, job->>1), quiet_at + kept_for)
    ON CONFLICT (queue, name) DO UPDATE SET text = excluded.text, expires_at = excluded.expires_at
    WHERE NOT is_resent OR note.expires_at <= now OR split_part(note.text, ' ', 2) <= made_at COLLATE "C";
    IF is_resent THEN RETURN NULL; END IF;
    last := (SELECT max(place) FROM forj.lines WHERE queue = for_queue AND key = line);
    -- Pin the job, so that it does not start before the commit. It may have started just now.
    SELECT id INTO last_id FROM forj.jobs WHERE seq = last FOR KEY SHARE;
    IF last_id IS NULL
        OR NOT EXISTS (SELECT FROM forj.lines WHERE queue = for_queue AND key = line AND place = last)
    THEN
        RETURN NULL;
    END IF;
    UPDATE forj.notes SET text = concat_ws(' ', quiet_at, made_at, last_id)
    WHERE queue = for_queue AND name = line;
    UPDATE forj.bodies
    SET header = substr(bytes, (job->>8)::integer, (job->>9)::integer),
        payload = substr(bytes, (job->>8)::integer + (job->>9)::integer, (job->>10)::integer)
    WHERE seq = last;
    DELETE FROM forj.labels WHERE seq = last;
    INSERT INTO forj.labels SELECT last, decode(label, 'hex'), for_queue
    FROM jsonb_array_elements_text(job->11) AS label;
    RETURN last_id;
END $$;
CREATE FUNCTION forj.clock(known_format integer) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    stored integer := (SELECT version FROM forj.format);
BEGIN
    IF stored > known_format THEN
        RAISE EXCEPTION 'forj: this store has the newer format %', stored USING ERRCODE = 'FJ001';
    END IF;
    RETURN coalesce(
        nullif(current_setting('injected.now', true), '')::bigint, -- by a driver that has a `Clock`
        floor(date_part('epoch', clock_timestamp()) * 1000)::bigint
    );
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
CREATE FUNCTION forj.exchange(for_queue text, claim text, wanted integer, lease bigint, now bigint, done_ids text[], done_tokens text[], results text[], details text[], since bigint, positions bigint[], seqs bigint[], served bigint[], fewest_lanes integer, OUT settled text[], OUT numbers bigint[], OUT ids text[], OUT headers bytea[], OUT payloads bytea[], OUT clock bigint, OUT next_due_at bigint, OUT next_chore_at bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    head tid[] := '{}';
    last bigint[] := ARRAY[coalesce(positions[1], -1), coalesce(seqs[1], 0)];
    is_plain boolean;
    has_lanes boolean := forj.next_lane(for_queue, 99, 101::bigint << 48, positions, seqs) IS NOT NULL;
    ended_for text[]; -- tenants, one for each job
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
            AND job.controls IN ('', 'relay=0') AND job.history = '' AND job.cancelling = 0
        RETURNING job.id, job.seq, job.tenant, job.controls, done.result
    ), continued AS (
        INSERT INTO forj.chores (queue, name, due_at, state, header, result)
        SELECT for_queue, 'succeeded ' || ended.id, now, 'succeeded', body.header,
            decode(nullif(ended.result, ''), 'hex')
        FROM ended, LATERAL (SELECT header FROM forj.bodies WHERE seq = ended.seq LIMIT 1) AS body
        WHERE ended.controls <> ''
        ON CONFLICT DO NOTHING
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
            AND NOT EXISTS (SELECT FROM forj.notes WHERE queue = for_queue AND name = 'paused tenants')
            AND NOT EXISTS (SELECT FROM forj.jobs WHERE queue = for_queue AND state = 'suspect')
            AND (
                SELECT count((
                    SELECT min(position) FROM forj.jobs
                    WHERE queue = for_queue AND state = timed AND position BETWEEN since AND now
                )) FROM unnest('{delayed,retrying,running}'::text[]) AS timed
            ) = 0
    INTO clock, next_chore_at, next_due_at, is_plain;
    is_plain := is_plain AND coalesce(next_due_at > now, true);
    IF has_lanes AND is_plain THEN
        -- See LARGE_CLAIM in protocol/rules.py.
        SELECT * INTO head, is_plain FROM forj.lock_in_turn(
            for_queue, wanted, positions, seqs, served,
            CASE WHEN wanted >= 16 THEN fewest_lanes ELSE wanted END
        );
    END IF;
    FOR n IN 0..cardinality(positions) LOOP
        EXIT WHEN cardinality(head) = wanted OR NOT is_plain OR has_lanes OR positions[n] > 99;
        SELECT head || array_agg(ctid), coalesce(bool_and(controls IN ('', 'relay=0')), true),
            coalesce(max(ARRAY[position, seq]), last)
        INTO head, is_plain, last
        FROM (
            SELECT ctid, controls, position, seq FROM forj.jobs
            WHERE queue = for_queue AND state = 'waiting'
                AND (position, seq) > (coalesce(positions[n], -1), coalesce(seqs[n], 0))
                AND position < least(positions[n + 1], 100)
            ORDER BY position, seq LIMIT wanted - cardinality(head) FOR NO KEY UPDATE SKIP LOCKED
        ) AS first;
    END LOOP;
    IF is_plain THEN
        WITH started AS (
            UPDATE forj.jobs AS job
            SET state = 'running', position = now + lease, changed_at = now, token = claim
            FROM unnest(head) WITH ORDINALITY AS chosen (place, turn),
                LATERAL (SELECT changed_at, position FROM forj.jobs WHERE ctid = place LIMIT 1) AS ready
            WHERE job.ctid = place
            RETURNING turn, seq, id, attempts, unknown_since,
                ready.changed_at AS ready_at, ready.position AS ready_in
        )
        SELECT coalesce(array_agg(id), '{}'), array_agg(header), array_agg(payload),
            array_agg(ARRAY[turn, ready_in, seq, attempts, ready_at, unknown_since])
        INTO ids, headers, payloads, numbers
        FROM started, LATERAL (
            SELECT header, payload FROM forj.bodies WHERE seq = started.seq LIMIT 1
        ) AS body;
        SELECT CASE
            WHEN has_lanes AND forj.next_lane(for_queue, -1, 101::bigint << 48, positions, seqs) >= 0
            THEN now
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
    IF ended_for IS NOT NULL THEN -- a tenant's running jobs count among its waiting ones
        INSERT INTO forj.tenant_deltas SELECT for_queue, tenant, state, change * jobs
        FROM (SELECT tenant, count(*) FROM unnest(ended_for) AS tenant GROUP BY 1) AS ended (tenant, jobs),
            (VALUES ('waiting', -1), ('succeeded', 1)) AS changes (state, change);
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
            job->11 AS labels, job->12 = 'true' AS is_chosen, (job->>13)::bigint AS lane,
            job->14 AS named,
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
            lane, state, position
        )
        SELECT seq, for_queue, id, name, tenant, priority, controls, now, now, due_at, lane,
            CASE WHEN due_at > now THEN 'delayed' ELSE 'waiting' END,
            CASE WHEN due_at > now THEN due_at WHEN lane = 0 THEN priority
                ELSE ((priority + 1::bigint) << 48) + lane END
        FROM given WHERE (seq IN (SELECT seq FROM admitted)) IS TRUE RETURNING tenant, state
    ), labelled AS (
        INSERT INTO forj.labels SELECT seq, decode(label, 'hex'), for_queue
        FROM given, jsonb_array_elements_text(labels) AS label
        WHERE labels <> '[]' AND (seq IN (SELECT seq FROM admitted)) IS TRUE
    ), lined_up AS (
        INSERT INTO forj.lines SELECT for_queue, key, seq, seq
        FROM given, jsonb_array_elements_text(named->'lines') AS key
        WHERE named IS NOT NULL AND (seq IN (SELECT seq FROM admitted)) IS TRUE
    ), timed AS (
        INSERT INTO forj.timers
        SELECT for_queue, 'x/' || seq || '=0', due_at + (named->>'expires')::bigint FROM given
        WHERE named->'expires' IS NOT NULL AND (seq IN (SELECT seq FROM admitted)) IS TRUE
    ), owned AS (
        INSERT INTO forj.tenant_deltas SELECT for_queue, tenant, state, count(*) FROM stored
        WHERE tenant IS NOT NULL GROUP BY tenant, state
    ), counted AS (
        INSERT INTO forj.deltas SELECT for_queue, state, count(*), true FROM stored GROUP BY state
    )
    SELECT ARRAY(SELECT index FROM given WHERE seq NOT IN (SELECT seq FROM admitted)) INTO taken;
    RETURN taken;
END $$;
CREATE FUNCTION forj.lock_in_turn(for_queue text, wanted integer, positions bigint[], seqs bigint[], served bigint[], width integer, OUT head tid[], OUT is_plain boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    level bigint := -1; -- the priority
    base bigint;
    last bigint;
    spans bigint[]; -- those that are left, each as the positions before and after it
    next bigint;
    lanes bigint[];
    afters bigint[]; -- for each lane, the last job that has been taken
    share integer;
BEGIN
    head := '{}';
    is_plain := true;
    WHILE cardinality(head) < wanted AND is_plain LOOP
        IF spans[1] IS NULL THEN
            level := least(
                forj.next_lane(for_queue, level, 100, positions, seqs),
                (forj.next_lane(for_queue, (level + 2) << 48, 101::bigint << 48, positions, seqs) >> 48) - 1
            );
            EXIT WHEN level IS NULL;
            base := (level + 1) << 48;
            last := coalesce((SELECT lane FROM unnest(served) AS lane WHERE lane >> 48 = level + 1), base);
            -- Once round: the tenants after the last one, the jobs that have none, and the other tenants.
            spans := ARRAY[last, base + (1::bigint << 48), level - 1, level + 1, base, last + 1];
        END IF;
        lanes := '{}';
        afters := '{}';
        WHILE spans[1] IS NOT NULL AND cardinality(lanes) < least(wanted - cardinality(head), width) LOOP
            next := forj.next_lane(for_queue, spans[1], spans[2], positions, seqs);
            IF next IS NULL THEN
                spans := spans[3:];
            ELSE
                spans[1] := next;
                lanes := lanes || next;
                afters := afters || coalesce(seqs[array_position(positions, next)], 0);
            END IF;
        END LOOP;
        width := least(width * 4, wanted);
        WHILE cardinality(head) < wanted AND cardinality(lanes) > 0 LOOP
            share := greatest((wanted - cardinality(head)) / cardinality(lanes), 1);
            WITH taken AS MATERIALIZED (
                SELECT lane.number, job.*
                FROM unnest(lanes, afters) WITH ORDINALITY AS lane (at, after, number), LATERAL (
                    SELECT ctid, controls, position, seq FROM forj.jobs
                    WHERE queue = for_queue AND state = 'waiting'
                        AND (position, seq) > (at, after) AND position <= at
                    ORDER BY position, seq LIMIT share FOR NO KEY UPDATE SKIP LOCKED
                ) AS job
                LIMIT wanted - cardinality(head)
            ), unfinished AS (
                SELECT number, min(position) AS at, max(seq) AS after FROM taken
                GROUP BY number HAVING count(*) = share
            )
            SELECT head || ARRAY(
                    SELECT ctid FROM taken
                    ORDER BY row_number() OVER (PARTITION BY number ORDER BY seq), number
                ),
                is_plain AND NOT EXISTS (SELECT FROM taken WHERE controls NOT IN ('', 'relay=0')),
                array_agg(at ORDER BY number), array_agg(after ORDER BY number)
            INTO head, is_plain, lanes, afters FROM unfinished;
        END LOOP;
    END LOOP;
END $$;
CREATE FUNCTION forj.lock_key(purpose text, for_queue text) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT hashtextextended('forj.lock ' || purpose || for_queue, 0) $$;
CREATE FUNCTION forj.next_lane(for_queue text, after bigint, before bigint, positions bigint[], seqs bigint[]) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    n integer;
    lane bigint;
BEGIN
    LOOP
        n := width_bucket(after, positions) + 1; -- the first bookmark past `after`
        lane := coalesce(
            (
                SELECT position FROM forj.jobs WHERE queue = for_queue AND state = 'waiting'
                    AND position > after AND position < least(positions[n], before)
                ORDER BY position LIMIT 1
            ), (
                SELECT position FROM forj.jobs WHERE queue = for_queue AND state = 'waiting'
                    AND (position, seq) > (positions[n], seqs[n]) AND position <= positions[n]
                    AND positions[n] < before
                ORDER BY position, seq LIMIT 1
            )
        );
        IF lane IS NOT NULL OR coalesce(positions[n] >= before, true) THEN RETURN lane; END IF;
        after := positions[n];
    END LOOP;
END $$;
CREATE FUNCTION forj.push(for_queue text, jobs jsonb, bytes bytea, now bigint) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
DECLARE
    job jsonb;
    named jsonb;
    holder text;
    indexes integer[] := '{}';
    stored_ids text[] := '{}';
BEGIN
    IF NOT jobs @? 'strict $[*] ? (exists(@[14].unique) || exists(@[14].debounce))' THEN
        indexes := forj.insert_jobs(for_queue, jobs, bytes, now);
        IF indexes = '{}' THEN RETURN '[]'; END IF;
        stored_ids := ARRAY(SELECT jobs->index->>1 FROM unnest(indexes) AS index);
    ELSE
        FOR job IN SELECT jsonb_array_elements(jobs) LOOP
            named := job->14;
            holder := CASE
                WHEN named->>'window' = '0' THEN forj.take_exclusive_key(
                    for_queue, named->>'unique', job->>1, now, named->'pins' = 'true'
                )
                WHEN named->'unique' IS NOT NULL THEN forj.take_key(
                    for_queue, named->>'unique', job->>1, (named->>'window')::bigint, now
                )
                WHEN named->'debounce' IS NOT NULL THEN forj.absorb(for_queue, job, bytes, now)
            END;
            -- The key's last holder may have ended since this push began.
            now := greatest(now, forj.clock(NULL));
            IF holder <> job->>1 THEN
                IF forj.header_of(for_queue, job->>1) IS NOT NULL THEN holder := job->>1; END IF;
            ELSIF forj.insert_jobs(for_queue, jsonb_build_array(job), bytes, now) = '{}' THEN
                CONTINUE;
            ELSIF holder IS NULL THEN
                DELETE FROM forj.notes WHERE queue = for_queue AND name = named->>'unique';
            END IF;
            indexes := indexes || (job->>0)::integer;
            stored_ids := stored_ids || coalesce(holder, job->>1);
        END LOOP;
    END IF;
    RETURN (
        SELECT coalesce(json_agg(json_build_array(
            stored.index, stored.id, convert_from(forj.header_of(for_queue, stored.id), 'UTF8')
        )), '[]')
        FROM unnest(indexes, stored_ids) AS stored (index, id)
    );
END $_$;
CREATE FUNCTION forj.push_alike(for_queue text, job_name text, job_priority integer, job_header bytea, ids text[], payloads bytea[], now bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    WITH stored AS (
        INSERT INTO forj.bodies (seq, queue, id, header, payload)
        SELECT nextval('forj.jobs_seq_seq'), for_queue, unnest(ids), job_header, unnest(payloads)
        RETURNING seq, id
    )
    INSERT INTO forj.jobs (
        seq, queue, id, name, priority, controls, enqueued_at, changed_at, due_at, state, position
    )
    SELECT seq, for_queue, id, job_name, job_priority, '', now, now, now, 'waiting', job_priority
    FROM stored;
    INSERT INTO forj.deltas VALUES (for_queue, 'waiting', cardinality(ids), true);
    RETURN true;
EXCEPTION WHEN unique_violation THEN
    RETURN false;
END $$;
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
CREATE TABLE forj.cause_messages (
    queue text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL COLLATE pg_catalog."C",
    cause text NOT NULL COLLATE pg_catalog."C",
    jobs bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', vacuum_truncate='false');
CREATE TABLE forj.causes (
    queue text NOT NULL COLLATE pg_catalog."C",
    cause text NOT NULL COLLATE pg_catalog."C",
    jobs bigint NOT NULL,
    messages bigint NOT NULL
)
WITH (vacuum_truncate='false');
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
CREATE TABLE forj.failures (
    seq bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    tenant text COLLATE pg_catalog."C",
    cause text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL COLLATE pg_catalog."C",
    failed_at bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', vacuum_truncate='false');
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
    history text DEFAULT ''::text NOT NULL,
    lane bigint DEFAULT 0 NOT NULL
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
CREATE TABLE forj.journal (
    seq bigint NOT NULL,
    number bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    added_at bigint NOT NULL,
    is_urgent integer NOT NULL,
    text text NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE forj.labels (
    seq bigint NOT NULL,
    label bytea NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.02', vacuum_truncate='false');
ALTER TABLE ONLY forj.labels REPLICA IDENTITY FULL;
CREATE TABLE forj.lines (
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    place bigint NOT NULL,
    seq bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', vacuum_truncate='false');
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
    priority bigint NOT NULL
)
WITH (vacuum_truncate='false');
INSERT INTO forj.bodies VALUES (2, 'lab.default', '01a2cf57122d0359cff35b9cb3c2da3c-2', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c22666f6c6c6f775f7570223a7b226261746368223a5b2264656661756c74222c223031613263663537313232643033353963666633356239636233633264613363225d7d7d', NULL, '\x7b226c6162656c223a226c617465222c2267617465223a6e756c6c2c22726169736573223a5b5d7d0a7b22756e736574223a5b2267617465222c22726169736573225d7d');
INSERT INTO forj.bodies VALUES (3, 'lab.default', 'bfd29e2eb2e3cf34d271bd64b09949fa', NULL, NULL, '\x7b226e616d65223a226c6f67696e3a6563686f222c2273656372657473223a5b5b2270617373776f7264225d5d2c226e6f6e6365223a223031613263663537313361653431363365646663303832313938323136346664222c22666f6c6c6f775f7570223a7b22706c616e223a5b223031613263663537313361653431363365646663303832313938323136346664222c2264656661756c74222c5b226c6f67696e3a6563686f222c226c6f67696e3a6563686f225d2c2277616974696e6720636861696e222c6e756c6c5d2c22636861696e223a5b5b2230316132636635373133616534313633656466633038323139383231363466642d32222c227b5c226e616d655c223a5c226c6f67696e3a6563686f5c227d222c35302c302c305d5d7d7d', NULL, '\x7b2275736572223a226c617465222c2270617373776f7264223a2268756e74657233227d');
INSERT INTO forj.bodies VALUES (1, 'lab.default', '01a2cf57122d0359cff35b9cb3c2da3c-1', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c22666f6c6c6f775f7570223a7b226261746368223a5b2264656661756c74222c223031613263663537313232643033353963666633356239636233633264613363225d7d7d', '\x226561726c7922', '\x7b226c6162656c223a226561726c79222c2267617465223a6e756c6c2c22726169736573223a5b5d7d0a7b22756e736574223a5b2267617465222c22726169736573225d7d');
INSERT INTO forj.bodies VALUES (4, 'lab.default', 'suspect', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2273757370656374227d');
INSERT INTO forj.bodies VALUES (6, 'lab.default', 'succeeded', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', '\x22646f6e6522', '\x7b226c6162656c223a22737563636565646564227d');
INSERT INTO forj.bodies VALUES (8, 'lab.default', 'failed', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a226661696c6564227d');
INSERT INTO forj.bodies VALUES (10, 'lab.default', 'retrying', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a227265747279696e67227d');
INSERT INTO forj.bodies VALUES (12, 'lab.default', 'snoozed', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a22736e6f6f7a6564227d');
INSERT INTO forj.bodies VALUES (14, 'lab.default', 'relaying', NULL, NULL, '\x7b226e616d65223a22737475636b3a707974686f6e222c22666f6c6c6f775f7570223a7b22636861696e223a5b5b22636861696e6564222c227b5c226e616d655c223a5c22636f6e746578743a73686f775c227d222c35302c302c305d5d7d7d', NULL, '\x7b7d');
INSERT INTO forj.bodies VALUES (15, 'lab.default', 'running', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2272756e6e696e67227d');
INSERT INTO forj.bodies VALUES (16, 'lab.default', 'cancelling', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2263616e63656c6c696e67227d');
INSERT INTO forj.bodies VALUES (18, 'lab.default', 'suspended', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2273757370656e646564227d');
INSERT INTO forj.bodies VALUES (20, 'lab.default', 'parked', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a227061726b6564227d');
INSERT INTO forj.bodies VALUES (21, 'lab.default', 'cancelled', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2263616e63656c6c6564227d');
INSERT INTO forj.bodies VALUES (23, 'lab.default', 'delayed', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2264656c61796564227d');
INSERT INTO forj.bodies VALUES (24, 'lab.default', 'waiting', NULL, NULL, '\x7b226e616d65223a22737465703a6173796e63222c2272657472696573223a317d', NULL, '\x7b226c6162656c223a2277616974696e67227d');
INSERT INTO forj.bodies VALUES (26, 'lab.default', 'detailed', 'acme', -1798774922135, '\x7b226e616d65223a226c6f67696e3a6563686f222c2272657472696573223a322c226261636b6f6666223a7b22696e697469616c223a352e302c22666163746f72223a322e302c226d6178696d756d223a333630302e302c226a6974746572223a302e327d2c2274696d656f7574223a39302e302c2274656e616e74223a2261636d65222c226d65746164617461223a7b225c7530306539223a227b787d227d2c2273656372657473223a5b5b2270617373776f7264225d5d7d', NULL, '\x7b2275736572223a2275222c2270617373776f7264223a2268756e74657232227d');
INSERT INTO forj.bodies VALUES (27, 'lab.default', 'first in line', 'acme', -1798774922142, '\x7b226e616d65223a22737465703a6173796e63222c2274656e616e74223a2261636d65227d', NULL, '\x7b226c6162656c223a22666972737420696e206c696e65227d');
INSERT INTO forj.bodies VALUES (28, 'lab.default', 'second in line', 'acme', -1798774922153, '\x7b226e616d65223a22737465703a6173796e63222c2274656e616e74223a2261636d65227d', NULL, '\x7b226c6162656c223a227365636f6e6420696e206c696e65227d');
INSERT INTO forj.bodies VALUES (29, 'lab.default', 'expiring', 'other', -1798774922162, '\x7b226e616d65223a22737465703a6173796e63222c2274656e616e74223a226f74686572227d', NULL, '\x7b226c6162656c223a226578706972696e67227d');
INSERT INTO forj.bodies VALUES (30, 'lab.default', 'debounced', 'other', -1798774922171, '\x7b226e616d65223a22737465703a6173796e63222c2274656e616e74223a226f74686572227d', NULL, '\x7b226c6162656c223a226465626f756e636564227d');
INSERT INTO forj.bodies VALUES (31, 'lab.default', 'paused', 'paused', -1798774922185, '\x7b226e616d65223a22737465703a6173796e63222c2274656e616e74223a22706175736564227d', NULL, '\x7b226c6162656c223a22706175736564227d');
INSERT INTO forj.bodies VALUES (32, 'mq:lab:orders#audit.b6542d', '4e98d6dc-1277-4a53-add5-013069a2b858', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393837373439323232323139343120300a226465616422');
INSERT INTO forj.bodies VALUES (33, 'mq:lab:orders#audit.b6542d', 'ff89f4da-5f0d-4bde-b6ac-d15d1587e56d', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393837373439323232323139343120300a22696e20666c6967687422');
INSERT INTO forj.bodies VALUES (34, 'mq:lab:orders#audit.b6542d', 'fb48a10f-af1c-4f73-b422-9398da3ce445', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393837373439323232323139343120300a7b22c3a9223a5b315d7d');
INSERT INTO forj.bodies VALUES (35, 'mq:lab:orders#billing.31fc0d', '4e98d6dc-1277-4a53-add5-013069a2b858', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393837373439323232323139343120300a226465616422');
INSERT INTO forj.bodies VALUES (36, 'mq:lab:orders#billing.31fc0d', 'ff89f4da-5f0d-4bde-b6ac-d15d1587e56d', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393837373439323232323139343120300a22696e20666c6967687422');
INSERT INTO forj.bodies VALUES (37, 'mq:lab:orders#billing.31fc0d', 'fb48a10f-af1c-4f73-b422-9398da3ce445', NULL, NULL, '\x7b226e616d65223a226d657373616765222c2268656164657273223a7b2274797065223a2270616964227d7d', NULL, '\x33203137393837373439323232323139343120300a7b22c3a9223a5b315d7d');
INSERT INTO forj.bodies VALUES (38, 'mq:lab:orders#audit.b6542d', 'cf9226d0-1ef0-4a42-803d-aed77a9120c8', NULL, NULL, '\x7b226e616d65223a226d657373616765227d', NULL, '\x35203137393837373439323232333131373920313537363830303030303030300a2264656c6179656422');
INSERT INTO forj.bodies VALUES (39, 'mq:lab:orders#billing.31fc0d', 'cf9226d0-1ef0-4a42-803d-aed77a9120c8', NULL, NULL, '\x7b226e616d65223a226d657373616765227d', NULL, '\x35203137393837373439323232333131373920313537363830303030303030300a2264656c6179656422');
INSERT INTO forj.cause_messages VALUES ('lab.default', '19338519672c8cba', 'd2b3dc22924403ca', 1);
INSERT INTO forj.cause_messages VALUES ('mq:lab:orders#billing.31fc0d', 'bc6cb7da0f16ec40', '730fa0e313014c66', 1);
INSERT INTO forj.causes VALUES ('lab.default', 'd2b3dc22924403ca', 1, 1);
INSERT INTO forj.causes VALUES ('mq:lab:orders#billing.31fc0d', '730fa0e313014c66', 1, 1);
INSERT INTO forj.chores VALUES ('lab.default', 'remind listed/batch/01a2cf57122d0359cff35b9cb3c2da3c', 1798774950080, NULL, NULL, NULL);
INSERT INTO forj.chores VALUES ('lab.default', 'remind listed/chain/01a2cf5713ae4163edfc0821982164fd', 1798775820125, NULL, NULL, NULL);
INSERT INTO forj.chores VALUES ('lab.default', 'remind listed/schedule/monthly', 4952374920149, NULL, NULL, NULL);
INSERT INTO forj.chores VALUES ('lab.default', 'succeeded relaying', 1798774922054, 'succeeded', '\x7b226e616d65223a22737475636b3a707974686f6e222c22666f6c6c6f775f7570223a7b22636861696e223a5b5b22636861696e6564222c227b5c226e616d655c223a5c22636f6e746578743a73686f775c227d222c35302c302c305d5d7d7d', NULL);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'succeeded', 1, false);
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
INSERT INTO forj.deltas VALUES ('lab.default', 'running', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'failed', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'retrying', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'delayed', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'succeeded', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'running', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'delayed', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'parked', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'cancelled', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'delayed', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'parked', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', -1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'delayed', 1, false);
INSERT INTO forj.deltas VALUES ('lab.default', 'waiting', 1, true);
INSERT INTO forj.deltas VALUES ('mq:lab:orders#audit.b6542d', 'waiting', 3, true);
INSERT INTO forj.deltas VALUES ('mq:lab:orders#audit.b6542d', 'delayed', 1, true);
INSERT INTO forj.failures VALUES (8, 'lab.default', 'step:async', NULL, 'd2b3dc22924403ca', '19338519672c8cba', 1798774921965);
INSERT INTO forj.failures VALUES (35, 'mq:lab:orders#billing.31fc0d', 'message', NULL, '730fa0e313014c66', 'bc6cb7da0f16ec40', 1798774922268);
INSERT INTO forj.format VALUES (2, 2);
INSERT INTO forj.jobs VALUES (2, 50, 0, 0, 0, 3375574920094, 1798774920094, 1798774920094, 3375574920094, 0, 'lab.default', '01a2cf57122d0359cff35b9cb3c2da3c-2', 'delayed', 'step:async', NULL, 'relay=0', '', '', '', 0);
INSERT INTO forj.jobs VALUES (3, 50, 0, 0, 0, 3375574920115, 1798774920115, 1798774920115, 3375574920115, 0, 'lab.default', 'bfd29e2eb2e3cf34d271bd64b09949fa', 'delayed', 'login:echo', NULL, 'relay=0', '', '', '', 0);
INSERT INTO forj.jobs VALUES (1, 50, 1, 0, 0, 1798774921428, 1798774920094, 1798774921428, 1798774920094, 0, 'lab.default', '01a2cf57122d0359cff35b9cb3c2da3c-1', 'succeeded', 'step:async', NULL, 'relay=0', '', '', '[1,"succeeded",1798774921413,1798774921428,"vm:2299:896be3/1",{}]
', 0);
INSERT INTO forj.jobs VALUES (4, 50, 0, 2, 0, 50, 1798774921885, 1798774921919, 1798774921885, 0, 'lab.default', 'suspect', 'suspect', 'step:async', NULL, '', '', '', '[1,"lost",1798774921891,1798774921905,"worker/1",{"error":"the worker stopped answering while it ran this job: it was killed, crashed or lost the store"}]
[1,"lost",1798774921905,1798774921919,"worker/2",{"error":"the worker stopped answering while it ran this job: it was killed, crashed or lost the store"}]
', 0);
INSERT INTO forj.jobs VALUES (6, 50, 1, 0, 0, 1798774921930, 1798774921915, 1798774921930, 1798774921915, 0, 'lab.default', 'succeeded', 'succeeded', 'step:async', NULL, '', '', '', '[1,"succeeded",1798774921919,1798774921930,"worker/3",{}]
', 0);
INSERT INTO forj.jobs VALUES (8, 50, 1, 0, 0, 1798774921965, 1798774921939, 1798774921965, 1798774921939, 0, 'lab.default', 'failed', 'failed', 'step:async', NULL, '', '', '', '[1,"failed",1798774921946,1798774921965,"worker/5",{"error":"ValueError: it broke","traceback":"Traceback: here"}]
', 0);
INSERT INTO forj.jobs VALUES (10, 50, 1, 0, 0, 1798774924005, 1798774921989, 1798774922005, 1798774924005, 0, 'lab.default', 'retrying', 'retrying', 'step:async', NULL, '', '', '', '[1,"retried",1798774921997,1798774922005,"worker/7",{"error":"ValueError: it broke","traceback":"Traceback: here"}]
', 0);
INSERT INTO forj.jobs VALUES (12, 50, 0, 0, 0, 1798774924032, 1798774922020, 1798774922032, 1798774924032, 0, 'lab.default', 'snoozed', 'delayed', 'step:async', NULL, '', '', '', '[1,"snoozed",1798774922024,1798774922032,"worker/9",{}]
', 0);
INSERT INTO forj.jobs VALUES (14, 50, 1, 0, 0, 1798774922054, 1798774922038, 1798774922054, 1798774922038, 0, 'lab.default', 'relaying', 'succeeded', 'stuck:python', NULL, 'relay=0', '', '', '[1,"succeeded",1798774922052,1798774922054,"worker/11",{}]
', 0);
INSERT INTO forj.jobs VALUES (15, 50, 0, 0, 0, 1798774924081, 1798774922060, 1798774922065, 1798774922060, 0, 'lab.default', 'running', 'running', 'step:async', NULL, 'c//key=1,r/1/acme/smtp=1', 'worker/13', '1/3', '', 0);
INSERT INTO forj.jobs VALUES (18, 50, 0, 0, 0, 3375574922104, 1798774922084, 1798774922104, 3375574922104, 0, 'lab.default', 'suspended', 'delayed', 'step:async', NULL, '', 'until 99', '', '[1,"suspended",1798774922092,1798774922104,"worker/15",{}]
', 0);
INSERT INTO forj.jobs VALUES (20, 50, 0, 0, 0, 50, 1798774922109, 1798774922109, 1798774922109, 0, 'lab.default', 'parked', 'parked', 'step:async', NULL, 'c//key=1', 'c//key', '', '', 0);
INSERT INTO forj.jobs VALUES (16, 50, 0, 0, 1, 1798774924072, 1798774922070, 1798774922072, 1798774922070, 0, 'lab.default', 'cancelling', 'running', 'step:async', NULL, '', 'worker/14', '', '', 0);
INSERT INTO forj.jobs VALUES (21, 50, 0, 0, 0, 1798774922126, 1798774922124, 1798774922126, 1798774922124, 0, 'lab.default', 'cancelled', 'cancelled', 'step:async', NULL, '', '', '', '', 0);
INSERT INTO forj.jobs VALUES (23, 50, 0, 0, 0, 3375574922130, 1798774922130, 1798774922130, 3375574922130, 0, 'lab.default', 'delayed', 'delayed', 'step:async', NULL, 'u/digest=0', '', '', '', 0);
INSERT INTO forj.jobs VALUES (24, 7, 0, 0, 0, 7, 1798774922133, 1798774922133, 1798774922133, 0, 'lab.default', 'waiting', 'waiting', 'step:async', NULL, '', '', '', '', 0);
INSERT INTO forj.jobs VALUES (26, 50, 0, 0, 0, 14498345874458561, 1798774922135, 1798774922135, 1798774922135, 0, 'lab.default', 'detailed', 'waiting', 'login:echo', 'acme', '', '', '', '', 143122062215105);
INSERT INTO forj.jobs VALUES (27, 50, 0, 0, 0, 14498345874458561, 1798774922142, 1798774922142, 1798774922142, 0, 'lab.default', 'first in line', 'waiting', 'step:async', 'acme', 'o/acme/key=0', '', '', '', 143122062215105);
INSERT INTO forj.jobs VALUES (28, 50, 0, 0, 0, 50, 1798774922153, 1798774922153, 1798774922153, 0, 'lab.default', 'second in line', 'parked', 'step:async', 'acme', 'o/acme/key=0', 'o/acme/key', '', '', 143122062215105);
INSERT INTO forj.jobs VALUES (29, 50, 0, 0, 0, 14593996245488049, 1798774922162, 1798774922162, 1798774922162, 0, 'lab.default', 'expiring', 'waiting', 'step:async', 'other', 'x=1', '', '', '', 238772433244593);
INSERT INTO forj.jobs VALUES (30, 50, 0, 0, 0, 1798774922168, 1798774922171, 1798774922171, 1798774922168, 0, 'lab.default', 'debounced', 'delayed', 'step:async', 'other', 'd/0/digest=1', '', '', '', 238772433244593);
INSERT INTO forj.jobs VALUES (31, 50, 0, 0, 0, 14539571800559473, 1798774922185, 1798774922185, 1798774922185, 0, 'lab.default', 'paused', 'waiting', 'step:async', 'paused', '', '', '', '', 184347988316017);
INSERT INTO forj.jobs VALUES (32, 3, 0, 0, 0, 3, 1798774922222, 1798774922222, 1798774922222, 0, 'mq:lab:orders#audit.b6542d', '4e98d6dc-1277-4a53-add5-013069a2b858', 'waiting', 'message', NULL, '', '', '', '', 0);
INSERT INTO forj.jobs VALUES (33, 3, 0, 0, 0, 3, 1798774922222, 1798774922222, 1798774922222, 0, 'mq:lab:orders#audit.b6542d', 'ff89f4da-5f0d-4bde-b6ac-d15d1587e56d', 'waiting', 'message', NULL, '', '', '', '', 0);
INSERT INTO forj.jobs VALUES (34, 3, 0, 0, 0, 3, 1798774922222, 1798774922222, 1798774922222, 0, 'mq:lab:orders#audit.b6542d', 'fb48a10f-af1c-4f73-b422-9398da3ce445', 'waiting', 'message', NULL, '', '', '', '', 0);
INSERT INTO forj.jobs VALUES (37, 3, 0, 0, 0, 3, 1798774922222, 1798774922222, 1798774922222, 0, 'mq:lab:orders#billing.31fc0d', 'fb48a10f-af1c-4f73-b422-9398da3ce445', 'waiting', 'message', NULL, '', '', '', '', 0);
INSERT INTO forj.jobs VALUES (38, 5, 0, 0, 0, 3375574922232, 1798774922232, 1798774922232, 3375574922232, 0, 'mq:lab:orders#audit.b6542d', 'cf9226d0-1ef0-4a42-803d-aed77a9120c8', 'delayed', 'message', NULL, '', '', '', '', 0);
INSERT INTO forj.jobs VALUES (39, 5, 0, 0, 0, 3375574922232, 1798774922232, 1798774922232, 3375574922232, 0, 'mq:lab:orders#billing.31fc0d', 'cf9226d0-1ef0-4a42-803d-aed77a9120c8', 'delayed', 'message', NULL, '', '', '', '', 0);
INSERT INTO forj.jobs VALUES (36, 3, 0, 0, 0, 1798774924251, 1798774922222, 1798774922251, 1798774922222, 0, 'mq:lab:orders#billing.31fc0d', 'ff89f4da-5f0d-4bde-b6ac-d15d1587e56d', 'running', 'message', NULL, '', '76aa46e2babb', '', '', 0);
INSERT INTO forj.jobs VALUES (35, 3, 1, 0, 0, 1798774922268, 1798774922222, 1798774922268, 1798774922222, 0, 'mq:lab:orders#billing.31fc0d', '4e98d6dc-1277-4a53-add5-013069a2b858', 'failed', 'message', NULL, '', '', '', '[1,"failed",1798774922251,1798774922268,"76aa46e2babb",{"error":"a consumer rejected it"}]
', 0);
INSERT INTO forj.journal VALUES (18, 1, 'lab.default', '18 call/2de3847b649954dcb302fea3', 1798774922100, 0, '{"kind":"sleep","name":"nap","duration":1576800000000}');
INSERT INTO forj.journal VALUES (18, 2, 'lab.default', '18 signal/7c88f72b1cc871185a66e408', 1798774922102, 1, '{"name":"approval","value":"true"}');
INSERT INTO forj.labels VALUES (26, '\xc3a9007b787d003035633462613365', 'lab.default');
INSERT INTO forj.lines VALUES ('lab.default', 'o/acme/key', 27, 27);
INSERT INTO forj.lines VALUES ('lab.default', 'o/acme/key', 28, 28);
INSERT INTO forj.lines VALUES ('lab.default', 'd/0/digest', 30, 30);
INSERT INTO forj.notes VALUES ('lab.default', 'batch/01a2cf57122d0359cff35b9cb3c2da3c/steps', '{"then":["default","{\"name\":\"step:async\"}","{\"label\":\"then\",\"gate\":null,\"raises\":[]}\n{\"unset\":[\"gate\",\"raises\"]}",50,0,0,""]}', NULL);
INSERT INTO forj.notes VALUES ('lab.default', 'batch-id/half done', '01a2cf57122d0359cff35b9cb3c2da3c', NULL);
INSERT INTO forj.notes VALUES ('lab.default', 'listed/chain/01a2cf5713ae4163edfc0821982164fd', '{"plan":["01a2cf5713ae4163edfc0821982164fd","default",["login:echo","login:echo"],"waiting chain",null],"created_at":1798774920125,"changed_at":1798774920125,"step":1,"status":"Running","is_cancelled":false,"has_sent_on_failure":false}', NULL);
INSERT INTO forj.notes VALUES ('lab.default', 'chain-id/waiting chain', '01a2cf5713ae4163edfc0821982164fd', NULL);
INSERT INTO forj.notes VALUES ('lab.default', 'listed/tenant/822b33ad87c148a0a20a5ba7cd5ebcaa/monthly', '1', NULL);
INSERT INTO forj.notes VALUES ('lab.default', 'listed/schedule/monthly', '{"schedule":{"expression":"0 8 1 * *","tz":"Asia/Tokyo","catch_up":"latest","overlap":false},"name":"step:async","payload":"{\"label\":\"tick\",\"gate\":null,\"raises\":[]}\n{\"unset\":[\"gate\",\"raises\"]}","secrets":[],"options":{"tenant":"acme"},"mark":[1798774920138,"0 8 1 * * (Asia/Tokyo)",null,null,0,null],"set_at":1798774920138,"is_paused":true,"move":null,"last_queue":null}', NULL);
INSERT INTO forj.notes VALUES ('lab.default', 'batch/01a2cf57122d0359cff35b9cb3c2da3c/results/0', '{"step:async":{"1":"\"early\""}}', NULL);
INSERT INTO forj.notes VALUES ('lab.default', 'listed/batch/01a2cf57122d0359cff35b9cb3c2da3c', '{"total":2,"succeeded":"eAFjAgAAAwAD","failed":"eAFjAAAAAQAB","cancelled":"eAFjAAAAAQAB","unsent":["then"],"stored":0,"deadline":1798774950099,"error":null,"chosen_id":"half done","outline":["step:async",null,["default"],1],"created_at":1798774919848,"changed_at":1798774921445,"keeps_results":true,"is_cancelled":false,"is_expired":false}', NULL);
INSERT INTO forj.notes VALUES ('lab.default', 'throughput', '{"hour":[[1798774920000,1,0]],"day":[[1798774200000,1,0]]}', 1798864921498);
INSERT INTO forj.notes VALUES ('lab.default', 'timings/5995916', '{"step:async":[0,{"55":1},{"13":1}]}', 1798779121499);
INSERT INTO forj.notes VALUES ('lab.default', 'u/digest', 'delayed', NULL);
INSERT INTO forj.notes VALUES ('lab.default', 'd/0/digest', '1798774922168 debounced debounced', 1798778522168);
INSERT INTO forj.notes VALUES ('lab.default', 'paused tenants', 't/paused', NULL);
INSERT INTO forj.notes VALUES ('mq:lab', 'queues', '["orders"]', NULL);
INSERT INTO forj.notes VALUES ('mq:lab:orders', 'settings', '{"max_retries":2,"max_size":9,"keeps_dead":true,"groups":{"audit":"audit.b6542d","billing":"billing.31fc0d"}}', NULL);
INSERT INTO forj.parked VALUES ('lab.default', 'c//key', 1);
INSERT INTO forj.parked VALUES ('lab.default', 'o/acme/key', 1);
INSERT INTO forj.slots VALUES ('lab.default', 'c//key', 1);
INSERT INTO forj.tenant_deltas VALUES ('lab.default', 'acme', 'waiting', 1);
INSERT INTO forj.tenant_deltas VALUES ('lab.default', 'acme', 'waiting', 1);
INSERT INTO forj.tenant_deltas VALUES ('lab.default', 'acme', 'waiting', 1);
INSERT INTO forj.tenant_deltas VALUES ('lab.default', 'acme', 'waiting', -1);
INSERT INTO forj.tenant_deltas VALUES ('lab.default', 'acme', 'parked', 1);
INSERT INTO forj.tenant_deltas VALUES ('lab.default', 'other', 'waiting', 1);
INSERT INTO forj.tenant_deltas VALUES ('lab.default', 'other', 'waiting', 1);
INSERT INTO forj.tenant_deltas VALUES ('lab.default', 'other', 'waiting', -1);
INSERT INTO forj.tenant_deltas VALUES ('lab.default', 'other', 'delayed', 1);
INSERT INTO forj.tenant_deltas VALUES ('lab.default', 'paused', 'waiting', 1);
INSERT INTO forj.timers VALUES ('lab.default', 'x/29=0', 1798774922163);
INSERT INTO forj.totals VALUES ('lab.default', 'waiting', 1);
INSERT INTO forj.totals VALUES ('lab.default', 'delayed', 2);
INSERT INTO forj.totals VALUES ('mq:lab:orders#billing.31fc0d', 'delayed', 1);
INSERT INTO forj.totals VALUES ('mq:lab:orders#billing.31fc0d', 'running', 1);
INSERT INTO forj.totals VALUES ('mq:lab:orders#billing.31fc0d', 'waiting', 1);
INSERT INTO forj.totals VALUES ('mq:lab:orders#billing.31fc0d', 'failed', 1);
INSERT INTO forj.waiters VALUES (20, 'lab.default', 'c//key', 50);
INSERT INTO forj.waiters VALUES (28, 'lab.default', 'o/acme/key', 50);
SELECT pg_catalog.setval('forj.jobs_seq_seq', 39, true);
ALTER TABLE ONLY forj.bodies
    ADD CONSTRAINT bodies_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY forj.cause_messages
    ADD CONSTRAINT cause_messages_pkey PRIMARY KEY (queue, message);
ALTER TABLE ONLY forj.causes
    ADD CONSTRAINT causes_pkey PRIMARY KEY (queue, cause);
ALTER TABLE ONLY forj.chores
    ADD CONSTRAINT chores_pkey PRIMARY KEY (queue, name);
ALTER TABLE ONLY forj.failures
    ADD CONSTRAINT failures_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY forj.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY forj.journal
    ADD CONSTRAINT journal_key_queue_key UNIQUE (key, queue);
ALTER TABLE ONLY forj.journal
    ADD CONSTRAINT journal_pkey PRIMARY KEY (seq, number);
ALTER TABLE ONLY forj.lines
    ADD CONSTRAINT lines_pkey PRIMARY KEY (queue, key, place);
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
CREATE INDEX cause_messages_by_count ON forj.cause_messages USING btree (queue, cause, jobs, message) WHERE (cause IS NOT NULL);
CREATE INDEX chores_by_time ON forj.chores USING btree (queue, due_at) WHERE (due_at IS NOT NULL);
CREATE INDEX deltas_by_queue ON forj.deltas USING btree (queue);
CREATE INDEX failures_by_cause ON forj.failures USING btree (queue, cause, failed_at, seq) WHERE (cause IS NOT NULL);
CREATE INDEX failures_by_message ON forj.failures USING btree (queue, message, failed_at, seq) WHERE (message IS NOT NULL);
CREATE INDEX failures_by_name ON forj.failures USING btree (queue, name, failed_at, seq) WHERE (name IS NOT NULL);
CREATE INDEX failures_by_tenant ON forj.failures USING btree (queue, tenant, failed_at, seq) WHERE (tenant IS NOT NULL);
CREATE INDEX jobs_by_state ON forj.jobs USING btree (queue, state, "position", seq) WHERE (state IS NOT NULL);
CREATE INDEX labels_by_job ON forj.labels USING btree (seq);
CREATE INDEX labels_in_order ON forj.labels USING btree (queue, label, seq) WHERE (label IS NOT NULL);
CREATE INDEX notes_by_time ON forj.notes USING btree (queue, expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX taken_ids_by_time ON forj.taken_ids USING btree (queue, ended_at) WHERE (ended_at IS NOT NULL);
CREATE INDEX tenant_deltas_by_tenant ON forj.tenant_deltas USING btree (queue, tenant);
CREATE INDEX timers_by_time ON forj.timers USING btree (queue, due_at) WHERE (due_at IS NOT NULL);
CREATE INDEX waiters_by_key ON forj.waiters USING btree (queue, key, priority, seq) WHERE (key IS NOT NULL);
CREATE CONSTRAINT TRIGGER wake_at_commit AFTER INSERT ON forj.deltas DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (new.wakes) EXECUTE FUNCTION forj.wake_at_commit();
