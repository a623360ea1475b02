-- If every note is as expected, replace them all and store jobs.
--
-- ARGV: the number of notes; for each: name, old text, new text (each empty for none), lifetime,
--       when to be reminded of it (0 for never); then jobs as in insert.lua
-- Returns: what insert.lua does, or false if a note was not as expected
--include transitions.lua
--include controls.lua
--include insert.lua

touch()
local last = 1 + 5 * ARGV[1]
for i = 2, last, 5 do
  if (note(ARGV[i]) or '') ~= ARGV[i + 1] then return false end
end
stamp_format()
-- The jobs go first: if that fails, no note says that they were stored.
local twins = insert(last)
for i = 2, last, 5 do
  local name, _, text, lifetime, remind_in = unpack(ARGV, i, i + 4)
  set_note(name, text ~= '' and text, tonumber(lifetime))
  if remind_in ~= '0' then
    redis.call('ZADD', PREFIX .. 'chores', 'NX', digits(now + remind_in), REMINDER .. name)
  end
  if name == PAUSED then wake_workers() end
end
return twins
