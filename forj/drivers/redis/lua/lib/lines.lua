-- What ordered and debounced jobs share, as `sql/controls/lines.py` describes.
--   lines     sorted by text: key, place and id of each job in a line. META's `in_line` counts them.

local LineRule = extend(Rule)
LineRule.halts = nothing

local LINES, FRONT = PREFIX .. 'lines', '0000000000000'

local function line_entry(key, job, place)
  return key .. ' ' .. (place or string.sub(job.rank, 3)) .. ' ' .. job.id
end

-- The id and the place of the first job in a key's line, or of the last.
local function end_of_line(key, is_last)
  local from, to = range_of(key)
  local found = is_last and redis.call('ZREVRANGEBYLEX', LINES, to, from, 'LIMIT', 0, 1)
    or redis.call('ZRANGEBYLEX', LINES, from, to, 'LIMIT', 0, 1)
  local place, id = string.match(found[1] or '', '^(%d+) (.*)', #key + 2)
  return id, place
end

local function join(key, job, place)
  redis.call('HINCRBY', META, 'in_line', redis.call('ZADD', LINES, 0, line_entry(key, job, place)))
end

local function leave(key, job)
  local removed = redis.call('ZREM', LINES, line_entry(key, job), line_entry(key, job, FRONT))
  redis.call('HINCRBY', META, 'in_line', 0 - removed)
end

function LineRule.stored(control, job)
  join(control.key, job)
  Rule.stored(control, job)
end

function LineRule.withdraw(control, job)
  pcall(leave, control.key, job)
end

function LineRule.hold_back(control, job)
  local first_id = end_of_line(control.key)
  if not first_id or first_id == job.id then return false end
  park(job, control.key)
  return true
end

function LineRule.start(control, job)
  if redis.call('ZREM', LINES, line_entry(control.key, job)) == 1 then
    redis.call('ZADD', LINES, 0, line_entry(control.key, job, FRONT))
  end
end

function LineRule.moved(control, job, from_state, to_wake)
  local stays = control.rule.halts(control) and (from_state == 'failed' or job.state == 'failed')
  if has_ended(job) and not stays then
    leave(control.key, job)
    to_wake[control.key] = 1
  elseif (from_state == 'failed' or from_state == 'cancelled') and not stays then
    join(control.key, job)
  end
end

function LineRule.forget(control, job, to_wake)
  if not control.rule.halts(control) then return end
  leave(control.key, job)
  to_wake[control.key] = 1
end

function LineRule.next_waiters(key)
  local id = end_of_line(key)
  local job = id and load({id})[1]
  return job and job.state == 'parked' and job.token == key and {waiter_entry(key, job)} or {}
end

function LineRule.restore(control, job)
  if not has_ended(job) or (job.state == 'failed' and control.rule.halts(control)) then
    join(control.key, job, job.state == 'running' and FRONT)
  end
end
