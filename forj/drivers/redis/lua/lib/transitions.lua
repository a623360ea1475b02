-- How a job moves between states. `sql/transitions.py` is the same machine.
--include lib/records.lua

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

-- All but the last line, and the last without its newline.
local function split_history(history)
  local earlier = string.match(history, '^.*\n()[^\n]') or 1
  return string.sub(history, 1, earlier - 1), string.sub(history, earlier, -2)
end

local function make_ready(job, since)
  enter(job, is_suspect(job) and 'suspect' or 'waiting', since)
end

-- A tenant's index of due times still has the job under its old one.
local function make_due(job)
  job.stored_due_at, job.due_at = job.due_at, NOW
  make_ready(job, NOW)
end

local function park(job, key)
  enter(job, 'parked', job.changed_at)
  job.token = key
end

local function postpone(job, due_at)
  job.due_at = digits(due_at)
  enter(job, 'delayed', job.changed_at)
end

local function start(job, token, lease_ends_at)
  job.state, job.changed_at, job.token, job.lease_ends_at = 'running', NOW, token, lease_ends_at
end

local function settle(job, outcome, delay, detail, awaited_length)
  if outcome == 'suspended' then -- or a thousand steps would push every error out of the history
    local earlier, last = split_history(job.history)
    if string.find(last, ',"suspended",.*,{}%]$') then job.history = earlier end
  end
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
    if outcome == 'suspended' then job.token = SUSPENDED .. awaited_length end
  end
end

-- Its journal has this length. If it is suspended, and has what it waits for, ready it.
local function wake_if_ready(job, length, is_urgent)
  local awaited = job.state == 'delayed' and string.match(job.token, '^' .. SUSPENDED .. '(%d+)')
  if not awaited or not is_urgent and length < tonumber(awaited) then return false end
  make_due(job)
  return true
end

-- Its lease has run out. That spends an attempt only for a message, which has `max_attempts`.
local function lose(job, max_attempts)
  local is_last
  if max_attempts > 0 then
    record(job, 'lost', cjson.encode({error = EXPIRED_ERROR}))
    job.attempts = increment(job.attempts)
    is_last = tonumber(job.attempts) >= max_attempts
  else
    job.losses = increment(job.losses)
    is_last = tonumber(job.losses) >= FAIL_AFTER_LOSSES
    record(job, 'lost', cjson.encode({error = is_last and KILLER_ERROR or LOST_ERROR}))
  end

  if job.cancelling == '1' then
    finish(job, 'cancelled')
  elseif is_last then
    finish(job, 'failed')
  else
    make_ready(job, NOW)
  end
end

-- Fail a job without running it.
local function fail(job, outcome, reason)
  record(job, outcome, cjson.encode({error = reason}))
  finish(job, 'failed')
end

local function expire(job)
  job.token = '' -- which is a key if it is parked, and no worker's
  record(job, 'expired', cjson.encode({error = EXPIRY_ERROR}))
  finish(job, 'cancelled')
end

local function has_ended(job)
  return job.state == 'succeeded' or job.state == 'failed' or job.state == 'cancelled'
end

local function cancel(job)
  if has_ended(job) then return false end
  if job.state == 'running' then job.cancelling = '1' else finish(job, 'cancelled') end
  return true
end

local function retry(job)
  job.attempts, job.losses, job.unknown_since = '0', '0', '0'
  make_ready(job, NOW)
end
