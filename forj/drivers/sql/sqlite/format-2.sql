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
