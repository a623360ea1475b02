-- Unique keys, for a push. It holds no lock on the queue, so these do what `UniqueRule.admit` does
-- in a way that is safe beside other transactions.

-- Returns null if the job has taken the key, or else the id that holds it. It locks no live entry.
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
-- this transaction has ended: see `controls.py`.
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

-- `take_key` for a unique job with no window, where the stored job counts only if it has yet to start.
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
