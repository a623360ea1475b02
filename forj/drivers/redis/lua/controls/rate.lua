-- Rate limits, as a sliding window.
--   starts    sorted by text: key, time and a serial number of each start within a limit's period.
--             They are counted one by one, so a clock that is set back needs no care, as it does in SQL.

local Rate = extend(LimitRule)
RULES.r = Rate
Rate.stored = stored_with_size

local function period(limit)
  return tonumber(string.match(limit.key, '^r/(%d+)'))
end

-- Set the timer for the moment when the first, or the last, start leaves the window.
local function set_timer_after(limit, is_first)
  local from, to = range_of(limit.key)
  local found = is_first and redis.call('ZRANGEBYLEX', PREFIX .. 'starts', from, to, 'LIMIT', 0, 1)
    or redis.call('ZREVRANGEBYLEX', PREFIX .. 'starts', to, from, 'LIMIT', 0, 1)
  return found[1] and set_timer(limit, string.match(found[1], ' (%d+)') + period(limit) + 1)
end

function Rate.room(limit, enqueued_at)
  local from, to = range_of(limit.key)
  local cutoff = string.format('(%s %013d', limit.key, math.max(now - period(limit), 0))
  redis.call('ZREMRANGEBYLEX', PREFIX .. 'starts', from, cutoff)
  return declared_size(limit, enqueued_at) - redis.call('ZLEXCOUNT', PREFIX .. 'starts', from, to)
end

function Rate.hold_back(limit, job)
  local is_parked = LimitRule.hold_back(limit, job)
  if is_parked and set_timer_after(limit, true) then wake_workers() end
  return is_parked
end

function Rate.start(limit)
  local serial = redis.call('HINCRBY', META, 'sequence', 1)
  redis.call('ZADD', PREFIX .. 'starts', 0, string.format('%s %013d %d', limit.key, now, serial))
  set_timer(limit, now + period(limit) + 1)
end

function Rate.on_timer(limit, budget)
  local woken = LimitRule.on_timer(limit, budget)
  -- Waiters can go on once the first start leaves the window. If no job waits, the timer only has to
  -- clean up, once the last start has left it.
  set_timer_after(limit, has_waiters(limit))
  return woken
end
