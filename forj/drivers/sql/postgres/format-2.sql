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
