-- Tenants' turns, for the fast path: what sql/turns.py does, with the bookmarks of fast_path.sql.
-- `positions` are the lanes that have a bookmark, in order, and `seqs` the last job claimed of each.

-- The position of the first lane with a waiting job between two positions, or null.
CREATE OR REPLACE FUNCTION forj.next_lane(
    for_queue text, after bigint, before bigint, positions bigint[], seqs bigint[]
) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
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

-- Locks the next jobs, and returns them in turn. `served` has the last lane of each priority.
-- It shares them between `width` lanes; and if those run out, between four times as many more.
CREATE OR REPLACE FUNCTION forj.lock_in_turn(
    for_queue text, wanted integer, positions bigint[], seqs bigint[], served bigint[], width integer,
    OUT head tid[], OUT is_plain boolean
) LANGUAGE plpgsql AS $$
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
