-- Paused tenants. A claim parks their jobs as it meets them, and a timer wakes them on a resume.

local Pause = extend(Rule)
RULES.t = Pause

local function is_among(key, paused)
  return string.find(' ' .. (paused or '') .. ' ', ' ' .. key .. ' ', 1, true)
end

-- Park the job, if its tenant is paused. `paused` is the entry PAUSED_TENANTS.
function Pause.parks(job, paused)
  local key = 't/' .. job.tenant
  if not is_among(key, paused) then return false end
  park(job, key)
  return true
end

function Pause.on_timer(pause, budget)
  if is_among(pause.key, get_entry(PAUSED_TENANTS)) then return 0 end
  local woken = wake({[pause.key] = budget})
  if woken == budget then set_timer(pause, now) end
  return woken
end
