-- If every key-value entry is as expected, replace them all and store jobs.
--
-- ARGV: the number of entries; for each: key, old value, new value (each empty for none), ttl,
--       when to be reminded of it (0 for no change); then jobs as in insert.lua
-- Returns: what insert.lua does, or false if an entry was not as expected
--include lib/entries.lua
--include lib/insert.lua

touch()
local last = 1 + 5 * ARGV[1]
for i = 2, last, 5 do
  if (get_entry(ARGV[i]) or '') ~= ARGV[i + 1] then return false end
end
stamp_format()
-- The jobs go first: if that fails, no entry says that they were stored.
local duplicates = insert(last)
local wakes = false
for i = 2, last, 5 do
  local key, _, value, ttl, remind_in = unpack(ARGV, i, i + 4)
  set_entry(key, value ~= '' and value, tonumber(ttl))
  if remind_in ~= '0' then
    redis.call('ZADD', PREFIX .. 'chores', digits(now + remind_in), REMINDER .. key)
    wakes = wakes or tonumber(remind_in) <= WAKE_WITHIN
  elseif value == '' and starts_with(key, SCHEDULE) then
    redis.call('ZREM', PREFIX .. 'chores', REMINDER .. key)
  end
  wakes = wakes or key == PAUSED
end
if wakes then wake_workers() end
return duplicates
