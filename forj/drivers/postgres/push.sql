-- Stores new jobs in one statement. push.py makes its arguments.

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

-- The fast path of a bulk dispatch: jobs that differ only in their ids and payloads, are ready at
-- once, and have no tenant, metadata or control. If any id is taken, it stores none and returns false.
CREATE OR REPLACE FUNCTION forj.push_alike(
    for_queue text, job_name text, job_priority integer, job_header bytea,
    ids text[], payloads bytea[], now bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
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

-- It locks nothing that workers change, so it can run in an application's transaction, and holds up
-- only a duplicate. Each job is [index, id, name, tenant, priority, delay, time, controls, where its
-- header begins in `bytes`, that header's length, its payload's length, its labels in hex, whether
-- its caller chose its id, its lane], and perhaps then what `_named_controls` gives.
-- Returns [index, id, header] of the stored job, for each duplicate.
CREATE OR REPLACE FUNCTION forj.push(
    for_queue text, jobs jsonb, bytes bytea, now bigint
) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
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
END $$;
