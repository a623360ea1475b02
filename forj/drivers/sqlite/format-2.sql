-- An id that a caller chose, whose job has been removed before the end of its retention.
CREATE TABLE forj_taken_ids (
    queue TEXT NOT NULL,
    id TEXT NOT NULL,
    ended_at INTEGER NOT NULL,
    header BLOB NOT NULL,
    PRIMARY KEY (queue, id)
);
CREATE INDEX forj_taken_ids_by_time ON forj_taken_ids (queue, ended_at);

ALTER TABLE forj_format ADD COLUMN latest INTEGER;

-- Tenants' turns: see sql/turns.py. A waiting job's position now holds its lane.
ALTER TABLE forj_jobs ADD COLUMN lane INTEGER NOT NULL DEFAULT 0;
UPDATE forj_jobs SET lane = hash_of(tenant),
    position = CASE state WHEN 'waiting' THEN ((priority + 1) << 48) + hash_of(tenant) ELSE position END
WHERE tenant IS NOT NULL AND state NOT IN ('succeeded', 'cancelled');

-- The jobs of each ordered or debounced key: see sql/controls/lines.py.
CREATE TABLE forj_lines (
    queue TEXT NOT NULL,
    key TEXT NOT NULL,
    place INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (queue, key, place)
) WITHOUT ROWID;

-- Workflows' steps and signals: see sql/journal_table.py.
CREATE TABLE forj_journal (
    seq INTEGER NOT NULL,
    number INTEGER NOT NULL,
    queue TEXT NOT NULL,
    key TEXT NOT NULL,
    added_at INTEGER NOT NULL,
    is_urgent INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (seq, number),
    UNIQUE (key, queue)
);

-- Failed jobs, and their counts: see sql/failure_table.py. failures.sql fills them.
CREATE TABLE forj_failures (
    seq INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    name TEXT NOT NULL,
    tenant TEXT,
    cause TEXT NOT NULL,
    message TEXT NOT NULL,
    failed_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX forj_failures_by_name ON forj_failures (queue, name, failed_at, seq);
CREATE INDEX forj_failures_by_tenant ON forj_failures (queue, tenant, failed_at, seq)
WHERE tenant IS NOT NULL;
CREATE INDEX forj_failures_by_cause ON forj_failures (queue, cause, failed_at, seq);
CREATE INDEX forj_failures_by_message ON forj_failures (queue, message, failed_at, seq);

CREATE TABLE forj_causes (
    queue TEXT NOT NULL,
    cause TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    messages INTEGER NOT NULL,
    PRIMARY KEY (queue, cause)
) WITHOUT ROWID;

CREATE TABLE forj_cause_messages (
    queue TEXT NOT NULL,
    message TEXT NOT NULL,
    cause TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (queue, message)
) WITHOUT ROWID;
CREATE INDEX forj_cause_messages_by_count ON forj_cause_messages (queue, cause, jobs, message);

-- A tenant's running jobs now count among its waiting ones.
INSERT INTO forj_tenant_counts
SELECT queue, tenant, 'waiting', jobs FROM forj_tenant_counts WHERE state = 'running'
ON CONFLICT (queue, tenant, state) DO UPDATE SET jobs = jobs + excluded.jobs;
DELETE FROM forj_tenant_counts WHERE state = 'running';
