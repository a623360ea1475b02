#!lua flags=allow-oom
-- Remove jobs that are in one of the given states. An unfinished one is cancelled first.
--
-- ARGV: the states, each between spaces; then distinct ids
-- Returns: the ids that were removed
--include lib/controls.lua

touch()
local ids, unfinished, failed, by_state = {}, {}, {}, {}
for _, job in ipairs(load({unpack(ARGV, 2)})) do
  if job and string.find(ARGV[1], ' ' .. job.state .. ' ', 1, true) then
    if cancel(job) then unfinished[#unfinished + 1] = job end
    if job.state == 'failed' then failed[#failed + 1] = job end
    ids[#ids + 1] = job.id
    table.insert(group(by_state, job.state), job.id)
  end
end
save(unfinished)
forget(failed)
for _, job in ipairs(failed) do add_cancellation(job.id) end -- a workflow's other steps may have run on
for state, members in pairs(by_state) do remove(state, members) end
return ids
