-- These have no primary key, and a published table refuses changes until it has an identity.
ALTER TABLE forj.format REPLICA IDENTITY FULL, ADD COLUMN latest integer;
ALTER TABLE forj.labels REPLICA IDENTITY FULL;
ALTER TABLE forj.deltas REPLICA IDENTITY FULL;
ALTER TABLE forj.tenant_deltas REPLICA IDENTITY FULL;

-- An id that a caller chose, whose job has been removed before the end of its retention.
CREATE TABLE forj.taken_ids (
    queue text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    ended_at bigint NOT NULL,
    header bytea NOT NULL,
    PRIMARY KEY (queue, id)
) WITH (vacuum_truncate = false);
CREATE INDEX taken_ids_by_time ON forj.taken_ids (queue, ended_at) WHERE ended_at IS NOT NULL;

-- Tenants' turns: see sql/turns.py. A waiting job's position now holds its lane.
ALTER TABLE forj.jobs ADD COLUMN lane bigint NOT NULL DEFAULT 0;
ALTER TABLE forj.waiters ALTER COLUMN priority TYPE bigint;
UPDATE forj.jobs SET (lane, position) = (
    SELECT hash, CASE state WHEN 'waiting' THEN ((priority + 1::bigint) << 48) + hash ELSE position END
    FROM (
        SELECT ('x' || left(encode(sha256(convert_to(tenant, 'UTF8')), 'hex'), 12))::bit(48)::bigint | 1
    ) AS tenants (hash)
)
WHERE tenant IS NOT NULL AND state NOT IN ('succeeded', 'cancelled');

-- The jobs of each ordered or debounced key: see sql/controls/lines.py.
CREATE TABLE forj.lines (
    queue text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    place bigint NOT NULL,
    seq bigint NOT NULL,
    PRIMARY KEY (queue, key, place)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

-- Workflows' steps and signals: see sql/journal_table.py.
CREATE TABLE forj.journal (
    seq bigint NOT NULL,
    number bigint NOT NULL,
    queue text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    added_at bigint NOT NULL,
    is_urgent integer NOT NULL,
    text text NOT NULL,
    PRIMARY KEY (seq, number),
    UNIQUE (key, queue)
) WITH (vacuum_truncate = false);

-- Failed jobs, and their counts: see sql/failure_table.py.
CREATE TABLE forj.failures (
    seq bigint PRIMARY KEY,
    queue text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    tenant text COLLATE "C",
    cause text COLLATE "C" NOT NULL,
    message text COLLATE "C" NOT NULL,
    failed_at bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

CREATE TABLE forj.causes (
    queue text COLLATE "C" NOT NULL,
    cause text COLLATE "C" NOT NULL,
    jobs bigint NOT NULL,
    messages bigint NOT NULL,
    PRIMARY KEY (queue, cause)
) WITH (vacuum_truncate = false);

CREATE TABLE forj.cause_messages (
    queue text COLLATE "C" NOT NULL,
    message text COLLATE "C" NOT NULL,
    cause text COLLATE "C" NOT NULL,
    jobs bigint NOT NULL,
    PRIMARY KEY (queue, message)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

-- The keys are those of drivers/causes.py. Format 1 records no error's type or place.
WITH failed AS MATERIALIZED (
    SELECT seq, queue, name, tenant, changed_at, coalesce(
        substring(split_part(history, E'\n', -2) FROM $error$"error": ?"((?:[^"\\]|\\.)*)$error$), ''
    ) AS error
    FROM forj.jobs WHERE state = 'failed'
)
INSERT INTO forj.failures
SELECT seq, queue, name, tenant, cause,
    left(encode(sha256(convert_to(cause || E'\n' || error, 'UTF8')), 'hex'), 16), changed_at
FROM failed, LATERAL (
    SELECT left(encode(sha256(convert_to(
        name || E'\n' || split_part(error, ':', 1) || E'\n', 'UTF8'
    )), 'hex'), 16)
) AS keys (cause);
INSERT INTO forj.cause_messages
SELECT queue, message, cause, count(*) FROM forj.failures GROUP BY queue, message, cause;
INSERT INTO forj.causes
SELECT queue, cause, sum(jobs), count(*) FROM forj.cause_messages GROUP BY queue, cause;

CREATE INDEX failures_by_name ON forj.failures (queue, name, failed_at, seq) WHERE name IS NOT NULL;
CREATE INDEX failures_by_tenant ON forj.failures (queue, tenant, failed_at, seq) WHERE tenant IS NOT NULL;
CREATE INDEX failures_by_cause ON forj.failures (queue, cause, failed_at, seq) WHERE cause IS NOT NULL;
CREATE INDEX failures_by_message ON forj.failures (queue, message, failed_at, seq) WHERE message IS NOT NULL;
CREATE INDEX cause_messages_by_count ON forj.cause_messages (queue, cause, jobs, message)
WHERE cause IS NOT NULL;

-- It has more parameters now.
DROP FUNCTION IF EXISTS forj.exchange;

-- A tenant's running jobs now count among its waiting ones.
UPDATE forj.tenant_deltas SET state = 'waiting' WHERE state = 'running';
WITH moved AS (DELETE FROM forj.tenant_totals WHERE state = 'running' RETURNING *)
INSERT INTO forj.tenant_deltas SELECT queue, tenant, 'waiting', jobs FROM moved;
