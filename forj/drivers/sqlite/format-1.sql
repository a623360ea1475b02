-- Times are milliseconds since the epoch.

CREATE TABLE forj_format (version INTEGER NOT NULL);

CREATE TABLE forj_jobs (
    seq INTEGER PRIMARY KEY,        -- dispatch order
    queue TEXT NOT NULL,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    tenant TEXT,
    priority INTEGER NOT NULL,
    enqueued_at INTEGER NOT NULL,
    recency INTEGER,                -- minus enqueued_at, if it has a tenant
    controls TEXT NOT NULL,
    state TEXT NOT NULL,
    position INTEGER NOT NULL,      -- within its state: a priority, or a due, expiry or end time
    changed_at INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    losses INTEGER NOT NULL DEFAULT 0,
    unknown_since INTEGER NOT NULL DEFAULT 0,
    cancelling INTEGER NOT NULL DEFAULT 0,
    token TEXT NOT NULL DEFAULT '', -- of its claim; or, while it is parked, the limit's key
    progress TEXT NOT NULL DEFAULT '',
    history TEXT NOT NULL DEFAULT ''
);
CREATE UNIQUE INDEX forj_jobs_by_id ON forj_jobs (queue, id);
CREATE INDEX forj_jobs_by_state ON forj_jobs (queue, state, position);
CREATE INDEX forj_jobs_by_tenant ON forj_jobs (queue, tenant, recency, id) WHERE tenant IS NOT NULL;

-- Apart from the job, because SQLite rewrites a whole row at each change.
CREATE TABLE forj_bodies (
    seq INTEGER PRIMARY KEY,
    header BLOB NOT NULL,
    result BLOB,
    payload BLOB NOT NULL
);

CREATE TABLE forj_counts (
    queue TEXT NOT NULL,
    state TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (queue, state)
) WITHOUT ROWID;

-- A tenant has a row only for the states that it has jobs in.
CREATE TABLE forj_tenant_counts (
    queue TEXT NOT NULL,
    tenant TEXT NOT NULL,
    state TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (queue, tenant, state)
) WITHOUT ROWID;

-- Metadata, as `drivers/labels.py` has it.
CREATE TABLE forj_labels (
    seq INTEGER NOT NULL,
    label BLOB NOT NULL,
    queue TEXT NOT NULL,
    PRIMARY KEY (seq, label)
) WITHOUT ROWID;
CREATE INDEX forj_labels_in_order ON forj_labels (queue, label, seq);

-- Parked jobs. An index of one state's jobs would make SQLite plan its queries anew each time.
CREATE TABLE forj_waiters (
    seq INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    key TEXT NOT NULL,
    priority INTEGER NOT NULL
);
CREATE INDEX forj_waiters_by_key ON forj_waiters (queue, key, priority);

-- How many waiters each key has, while it has any.
CREATE TABLE forj_parked (
    queue TEXT NOT NULL,
    key TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (queue, key)
) WITHOUT ROWID;

-- A concurrency limit has a row only while it has holders.
CREATE TABLE forj_slots (
    queue TEXT NOT NULL,
    key TEXT NOT NULL,
    held INTEGER NOT NULL,
    PRIMARY KEY (queue, key)
) WITHOUT ROWID;

-- The starts within each rate limit's period, numbered, so that counting them is a subtraction.
CREATE TABLE forj_starts (
    queue TEXT NOT NULL,
    key TEXT NOT NULL,
    at INTEGER NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (queue, key, at, number)
) WITHOUT ROWID;

-- When to look at a limit again: to wake its waiters, or to forget its starts.
CREATE TABLE forj_timers (
    queue TEXT NOT NULL,
    term TEXT NOT NULL,
    due_at INTEGER NOT NULL,
    PRIMARY KEY (queue, term)
) WITHOUT ROWID;
CREATE INDEX forj_timers_by_time ON forj_timers (queue, due_at);

CREATE TABLE forj_notes (
    queue TEXT NOT NULL,
    name TEXT NOT NULL,
    text TEXT NOT NULL,
    expires_at INTEGER,
    PRIMARY KEY (queue, name)
);
CREATE INDEX forj_notes_by_time ON forj_notes (queue, expires_at) WHERE expires_at IS NOT NULL;

-- A relay has its own copy of what it needs, so that retention may take its job.
CREATE TABLE forj_chores (
    queue TEXT NOT NULL,
    name TEXT NOT NULL,
    due_at INTEGER NOT NULL,
    state TEXT,
    header BLOB,
    result BLOB,
    PRIMARY KEY (queue, name)
);
CREATE INDEX forj_chores_by_time ON forj_chores (queue, due_at);

-- Idle workers watch this number.
CREATE TABLE forj_wakeups (queue TEXT PRIMARY KEY, wakeups INTEGER NOT NULL) WITHOUT ROWID;

INSERT INTO forj_format VALUES (1);
