-- How a job moves between states. `sql/transitions.py` is the same machine.

local function increment(count)
  return count == '0' and '1' or digits(count + 1)
end

local function is_held_by(job, token)
  return job and job.state == 'running' and job.token == token
end

local function is_suspect(job)
  return job.losses ~= '0' and tonumber(job.losses) >= SUSPECT_AFTER_LOSSES
end

local function enter(job, state, since)
  job.state, job.changed_at, job.token = state, since, ''
end

local function finish(job, state)
  enter(job, state, NOW)
  job.cancelling = '0'
end

local function record(job, outcome, detail)
  local history = job.history
  if history ~= '' and select(2, string.gsub(history, '\n', '\n')) >= MAX_HISTORY then
    history = string.sub(history, string.find(history, '\n', 1, true) + 1)
  end
  job.history = history .. '[' .. increment(job.attempts) .. ',"' .. outcome .. '",'
    .. job.changed_at .. ',' .. NOW .. ',"' .. job.token .. '",' .. detail .. ']\n'
end

local function make_ready(job, since)
  enter(job, is_suspect(job) and 'suspect' or 'waiting', since)
end

local function start(job, token, lease_ends_at)
  job.state, job.changed_at, job.token, job.lease_ends_at = 'running', NOW, token, lease_ends_at
end

local function settle(job, outcome, delay, detail)
  record(job, outcome, detail)
  if outcome == 'succeeded' or outcome == 'retried' or outcome == 'failed' then
    job.attempts = increment(job.attempts)
  end
  if outcome ~= 'interrupted' and outcome ~= 'deferred' then
    job.losses = '0' -- it ran to an end without killing its process
  end
  if outcome ~= 'deferred' then
    job.unknown_since = '0'
  elseif job.unknown_since == '0' then
    job.unknown_since = NOW
  end

  if outcome == 'succeeded' or outcome == 'failed' then
    finish(job, outcome)
  elseif outcome == 'cancelled' or job.cancelling == '1' then
    finish(job, 'cancelled')
  elseif delay == '0' then
    make_ready(job, NOW)
  else
    job.due_at = digits(now + delay)
    enter(job, outcome == 'retried' and 'retrying' or 'delayed', NOW)
  end
end

local function lose(job)
  job.losses = increment(job.losses)
  local is_killer = tonumber(job.losses) >= FAIL_AFTER_LOSSES
  record(job, 'lost', cjson.encode({error = is_killer and KILLER_ERROR or LOST_ERROR}))
  if job.cancelling == '1' then
    finish(job, 'cancelled')
  elseif is_killer then
    finish(job, 'failed')
  else
    make_ready(job, NOW)
  end
end

local function expire(job, max_attempts)
  record(job, 'lost', cjson.encode({error = EXPIRED_ERROR}))
  job.attempts = increment(job.attempts)
  if tonumber(job.attempts) >= max_attempts then finish(job, 'failed') else make_ready(job, NOW) end
end

local function has_ended(job)
  return job.state == 'succeeded' or job.state == 'failed' or job.state == 'cancelled'
end

local function cancel(job)
  if has_ended(job) then return false end
  if job.state == 'running' then job.cancelling = '1' else finish(job, 'cancelled') end
  return true
end

local function replay(job)
  job.attempts, job.losses, job.unknown_since = '0', '0', '0'
  make_ready(job, NOW)
end
