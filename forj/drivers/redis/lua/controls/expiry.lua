-- Expiry. Each job has a timer of its own, so that it ends in time wherever it waits.

local Expiry = extend(Rule)
RULES.x = Expiry

local function timer_of(job)
  return {text = 'x/' .. job.id .. '=0'}
end

-- A debounced job's latest dispatch gets the whole time, however overdue the job was.
local function deadline(control, job)
  local due_at = tonumber(job.due_at)
  for _, each in ipairs(controls_of(job)) do
    if each.rule == RULES.d then
      local quiet_at, _, id = RULES.d.latest_dispatch(each)
      if id == job.id then due_at = math.max(due_at, tonumber(quiet_at)) end
    end
  end
  return due_at + control.number
end

function Expiry.stored(control, job)
  set_timer(timer_of(job), deadline(control, job))
end

function Expiry.expedited(control, job)
  if job.history == '' then set_timer(timer_of(job), now + control.number) end
end

function Expiry.hold_back(control, job)
  if job.history ~= '' or now < deadline(control, job) then return false end -- any attempt leaves a history
  expire(job)
  expired[#expired + 1] = job.id
  return true
end

Expiry.repeated = Expiry.hold_back

function Expiry.start(control, job)
  redis.call('ZREM', PREFIX .. 'timers', timer_of(job).text)
end

Expiry.withdraw = Expiry.start

function Expiry.moved(control, job, from_state)
  if has_ended(job) and from_state ~= 'running' then Expiry.start(control, job) end
end

function Expiry.restore(control, job)
  if job.history == '' and job.state ~= 'running' and not has_ended(job) then Expiry.stored(control, job) end
end

function Expiry.on_timer(timer)
  local job = load({string.sub(timer.key, 3)})[1]
  for _, control in ipairs(job and job.state ~= 'running' and not has_ended(job) and controls_of(job) or {}) do
    if control.key == 'x' then
      if Expiry.hold_back(control, job) then save({job}) else Expiry.restore(control, job) end
    end
  end
  return 1
end
