#!lua flags=no-writes
-- Read listed key-value entries, in the order of their keys.
--
-- ARGV: the keys must sort after this, and before this; limit; 1 to read them backwards
-- Returns: now, then {key, value} for each
--include lib/integrity.lua

require_whole()
local found = {now}
local from, to = '(' .. ARGV[1], '(' .. ARGV[2]
local keys = ARGV[4] == '1' and redis.call('ZRANGE', PREFIX .. 'listed', to, from, 'BYLEX', 'REV', 'LIMIT', 0, ARGV[3])
  or redis.call('ZRANGE', PREFIX .. 'listed', from, to, 'BYLEX', 'LIMIT', 0, ARGV[3])
for i, key in ipairs(keys) do
  found[i + 1] = {key, redis.call('HGET', ENTRIES, key)}
end
return found
