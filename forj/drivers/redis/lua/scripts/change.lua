#!lua flags=allow-oom
-- Cancel, retry, restart or expedite jobs.
--
-- ARGV: which of those, then distinct ids
-- Returns: the ids that were changed
--include lib/controls.lua

local function expedited(job)
  make_due(job)
  for _, control in ipairs(controls_of(job)) do control.rule.expedited(control, job) end
end

-- Each returns whether it has changed the job.
local changes = {cancel = cancel}

function changes.retry(job)
  if job.state ~= 'failed' or admit(job, {}) then return false end
  retry(job)
  return true
end

function changes.restart(job)
  if job.state ~= 'cancelled' or admit(job, {}) then return false end
  retry(job)
  expedited(job)
  return true
end

function changes.expedite(job)
  local is_early = (job.state == 'delayed' or job.state == 'retrying') and tonumber(job.due_at) > now
  if not is_early or starts_with(job.token, SUSPENDED) then return false end
  expedited(job)
  return true
end

touch()
local changed, ids = {}, {}
for _, job in ipairs(load({unpack(ARGV, 2)})) do
  if job and changes[ARGV[1]](job) then
    changed[#changed + 1] = job
    ids[#ids + 1] = job.id
  end
end
save(changed)
return ids
