#!lua flags=no-writes
-- The ids at the end of a state's order, the last first.
--
-- ARGV: state, offset, limit
--include wholeness.lua

require_whole()
return redis.call('ZRANGE', PREFIX .. ARGV[1], ARGV[2], ARGV[2] + ARGV[3] - 1, 'REV')
