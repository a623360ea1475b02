#!lua flags=no-writes
-- Returns: the queue's stamp, as `format` and `latest`; each is false where there is none

return redis.call('HMGET', META, 'format', 'latest')
