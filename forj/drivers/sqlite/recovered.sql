-- Makes a database whole again that has been pieced together, with any rows missing.

DELETE FROM forj_jobs WHERE seq NOT IN (SELECT seq FROM forj_bodies);
DELETE FROM forj_bodies WHERE seq NOT IN (SELECT seq FROM forj_jobs);
DELETE FROM forj_journal WHERE seq NOT IN (SELECT seq FROM forj_jobs);

-- Every process has been stopped, so nothing holds a slot. Claims park again what must wait.
UPDATE forj_jobs SET state = 'waiting', token = '',
    position = CASE lane WHEN 0 THEN priority ELSE ((priority + 1) << 48) + lane END
WHERE state IN ('waiting', 'running', 'parked');
DELETE FROM forj_notes WHERE name LIKE 'u/%' AND expires_at IS NULL AND NOT EXISTS (
    SELECT 1 FROM forj_jobs WHERE queue = forj_notes.queue AND id = forj_notes.text
        AND state NOT IN ('succeeded', 'failed', 'cancelled')
);

INSERT INTO forj_counts SELECT queue, state, count(*) FROM forj_jobs GROUP BY queue, state;
INSERT INTO forj_tenant_counts SELECT queue, tenant, state, count(*) FROM forj_jobs
WHERE tenant IS NOT NULL GROUP BY queue, tenant, state;

-- A schedule that was set at run time fires only by its reminder.
INSERT OR IGNORE INTO forj_chores (queue, name, due_at)
SELECT queue, 'remind ' || name, 0 FROM forj_notes WHERE name GLOB 'listed/schedule/*';
