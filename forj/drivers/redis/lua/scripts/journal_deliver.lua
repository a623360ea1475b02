#!lua flags=allow-oom
-- Add entries to journals from outside, and wake the jobs that have what they wait for.
--
-- ARGV: for each: id, key, text, and a digit each for is_urgent and needs_unfinished
-- Returns: for each: the job's state, empty if there is no job; and whether it is a duplicate
--include lib/controls.lua

touch()
local receipts, jobs, woken = {}, {}, {}
for i = 1, #ARGV, 4 do
  local id, key, text, flags = unpack(ARGV, i, i + 3)
  local is_urgent, needs_unfinished = string.sub(flags, 1, 1) == '1', string.sub(flags, 2) == '1'
  local job = jobs[id] or load({id})[1]
  local is_duplicate = job and has_entry(id, key)
  jobs[id], receipts[#receipts + 1] = job, {job and job.state or '', is_duplicate and 1 or 0}
  if job and not is_duplicate and not (needs_unfinished and has_ended(job)) then
    if wake_if_ready(job, add_entry(id, key, text, is_urgent), is_urgent) then woken[#woken + 1] = job end
  end
end
save(woken)
return receipts
