-- Tells in a few commands whether a queue's keys agree. Eviction, or a slip at the console, takes
-- whole keys, and that shows in their sizes.

local STATES = {
  'waiting', 'suspect', 'parked', 'delayed', 'retrying', 'running', 'succeeded', 'failed', 'cancelled',
}

local function count_schedules()
  return redis.call('ZLEXCOUNT', PREFIX .. 'listed', '(' .. SCHEDULE, '(' .. SCHEDULE .. '\255')
end

-- With the new ones, which have no record.
local function count_jobs()
  return redis.call('HLEN', JOBS) + (redis.call('HGET', META, 'new') or 0)
end

local function has_every_failure()
  local failed = redis.call('ZCARD', PREFIX .. 'failed')
  return failed == redis.call('HLEN', PREFIX .. 'failure_of')
    and failed == redis.call('ZLEXCOUNT', PREFIX .. 'failures', '[c', '(d')
end

local function is_whole()
  local function has_any(...)
    local keys = {...}
    for i, name in ipairs(keys) do keys[i] = PREFIX .. name end
    return redis.call('EXISTS', unpack(keys)) > 0
  end
  local function size(name)
    return redis.call('ZCARD', PREFIX .. name)
  end
  local jobs, indexed = count_jobs(), 0
  for _, state in ipairs(STATES) do indexed = indexed + size(state) end
  local can_wake = has_any('waiting', 'suspect', 'delayed', 'retrying', 'running', 'timers', 'chores', 'lines')
    or redis.call('HEXISTS', ENTRIES, PAUSED_TENANTS) == 1
  return jobs == indexed and jobs == redis.call('HLEN', BODIES)
    and (jobs == 0 or redis.call('HEXISTS', META, 'sequence') == 1)
    and size('parked') == size('waiters') and (can_wake or not has_any('parked'))
    and (has_any('running') or not has_any('slots'))
    and size('turns') == redis.call('ZCOUNT', PREFIX .. 'waiting', LANED, '+inf')
    and size('lines') == tonumber(redis.call('HGET', META, 'in_line') or 0)
    and has_any('tenants') == has_any('newest') and has_any('labels') == has_any('labelled')
    and redis.call('HLEN', PREFIX .. 'relays') + count_schedules() <= size('chores')
    and tonumber(redis.call('HGET', ENTRIES, LISTED) or 0) == size('listed')
    and redis.call('HLEN', TAKEN) == size('taken_at')
    and (format == '1' or has_every_failure())
end

local function require_whole()
  if not is_whole() then error({err = 'DAMAGED some of its keys are missing'}) end
end

local function require_failure_index()
  if format == '1' then error({err = 'OLDERFORMAT 1'}) end
  require_whole()
end
