#!lua flags=allow-oom
-- Apply an operator's transition to jobs.
--
-- ARGV: "cancel" or "replay", then distinct ids
-- Returns: the ids that it applied to
--include transitions.lua
--include controls.lua

local function replay_if_possible(job)
  local can_replay = job.state == 'failed' and take_unique_key(job, {}) == job.id
  if can_replay then replay(job) end
  return can_replay
end

touch()
local transition = ({cancel = cancel, replay = replay_if_possible})[ARGV[1]]
local changed, ids = {}, {}
for _, job in ipairs(load({unpack(ARGV, 2)})) do
  if job and transition(job) then
    changed[#changed + 1] = job
    ids[#ids + 1] = job.id
  end
end
save(changed)
return ids
