-- The exchange that most jobs need (see fast_path.py): first attempts that succeeded, and a claim of
-- jobs whose only control, if any, is a continuation ('relay=0'). Where there is more to do, `ids` is
-- null, and `settled` is all that it did.
--
-- Until a vacuum, the head of an index is the dead entries of jobs that have left it. So a caller
-- may say since when it knows that nothing fell due, and where in each lane its claims ended.
CREATE OR REPLACE FUNCTION forj.exchange(
    for_queue text, claim text, wanted integer, lease bigint, now bigint,
    done_ids text[], done_tokens text[], results text[], details text[],
    since bigint, positions bigint[], seqs bigint[], served bigint[], fewest_lanes integer,
    OUT settled text[], OUT numbers bigint[], OUT ids text[], OUT headers bytea[],
    OUT payloads bytea[], OUT clock bigint, OUT next_due_at bigint, OUT next_chore_at bigint
) LANGUAGE plpgsql AS $$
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
