-- Indexes and counts every failed job, after the migration to format 2 and after a recovery.

INSERT INTO forj_failures
SELECT seq, queue, name, tenant, cause_key(name, history), message_key(name, history), changed_at
FROM forj_jobs WHERE state = 'failed';

INSERT INTO forj_cause_messages
SELECT queue, message, min(cause), count(*) FROM forj_failures GROUP BY queue, message;

INSERT INTO forj_causes
SELECT queue, cause, sum(jobs), count(*) FROM forj_cause_messages GROUP BY queue, cause;
