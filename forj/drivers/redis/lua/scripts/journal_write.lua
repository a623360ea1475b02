#!lua flags=allow-oom
-- Add to the journals of running jobs, and store their steps. It runs on a full Redis too, since no
-- caller is there to be told.
--
-- ARGV: the number of writes; for each: id, token, 1 if it begins work, the number of entries, each one's
--       key and text, and the keys to erase, between NULs; then jobs as in insert.lua
-- Returns: the writes, from 1, that are refused, and if there are any then nothing has been changed;
--          now; and each journal's length
--include lib/journal.lua
--include lib/insert.lua

touch()
local writes, refused, at = {}, {}, 2
for i = 1, tonumber(ARGV[1]) do
  local job, last = load({ARGV[at]})[1], at + 4 + 2 * ARGV[at + 3]
  local is_held = job and job.state == 'running' and job.token == ARGV[at + 1]
  if not is_held or job.cancelling == '1' and ARGV[at + 2] == '1' then refused[#refused + 1] = i end
  writes[i], at = {id = ARGV[at], first = at + 4, last = last}, last + 1
end
if #refused > 0 then return {refused, now, {}} end

insert(at - 1) -- first: if that fails, no entry says that the steps were stored
local lengths = {}
for i, each in ipairs(writes) do
  local journal = journal_of(each.id)
  for n = each.first, each.last - 1, 2 do
    if not has_entry(each.id, ARGV[n]) then add_entry(each.id, ARGV[n], ARGV[n + 1]) end
  end
  for _, key in ipairs(split(ARGV[each.last])) do
    local number = redis.call('HGET', journal, key)
    if number then redis.call('HSET', journal, number, NOW .. ' ' .. key .. ' ') end
  end
  lengths[i] = journal_length(each.id)
end
return {refused, now, lengths}
