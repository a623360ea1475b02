-- What every transaction uses: the clock, locks, wake-ups and counts. And the renewal of leases.

-- The store's clock. It refuses a caller that knows only an older format.
CREATE OR REPLACE FUNCTION forj.clock(known_format integer) RETURNS bigint
LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION forj.lock_key(purpose text, for_queue text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT hashtextextended('forj.lock ' || purpose || for_queue, 0) $$;

-- Begins each of forj's own transactions. Every setting and lock ends with the transaction, as a
-- pooler needs. The fast path shares a queue's lock; the shared SQL has it alone.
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
