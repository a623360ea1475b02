-- `DebounceRule.absorb` for a push, which holds no lock on the queue. It takes a job as `push.sql`
-- does, and returns the id of the job that has absorbed it, or else null.
CREATE OR REPLACE FUNCTION forj.absorb(for_queue text, job jsonb, bytes bytea, now bigint)
RETURNS text LANGUAGE plpgsql AS $$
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
