#!lua flags=allow-oom
-- Extend leases.
--
-- ARGV: lease, then for each job: id, token, progress (or empty)
-- Returns: the indexes, from 0, of the refused leases and of those whose job is to be cancelled
--include lib/transitions.lua

local lease_ends_at = digits(now + ARGV[1])
local ids, entries, refused, cancelled = {}, {}, {}, {}
for i = 1, (#ARGV - 1) / 3 do ids[i] = ARGV[3 * i - 1] end
for i, job in ipairs(load(ids)) do
  if is_held_by(job, ARGV[3 * i]) then
    local progress = ARGV[3 * i + 1]
    if progress ~= '' then redis.call('HSET', PREFIX .. 'progress', job.id, progress) end
    local n = #entries
    entries[n + 1], entries[n + 2] = lease_ends_at, job.id
    if job.cancelling == '1' then cancelled[#cancelled + 1] = i - 1 end
  else
    refused[#refused + 1] = i - 1
  end
end
if #entries > 0 then redis.call('ZADD', PREFIX .. 'running', unpack(entries)) end
return {refused, cancelled}
