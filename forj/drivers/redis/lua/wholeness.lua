-- Tells in a few commands whether a queue's keys agree. Eviction, or a slip at the console, takes
-- whole keys, and that shows in their sizes.

local STATES = {
  'waiting', 'suspect', 'parked', 'delayed', 'retrying', 'running', 'succeeded', 'failed', 'cancelled',
}

local function is_whole()
  local function has_any(...)
    local keys = {...}
    for i, name in ipairs(keys) do keys[i] = PREFIX .. name end
    return redis.call('EXISTS', unpack(keys)) > 0
  end
  local function size(name)
    return redis.call('ZCARD', PREFIX .. name)
  end
  local jobs, indexed = redis.call('HLEN', JOBS), 0
  for _, state in ipairs(STATES) do indexed = indexed + size(state) end
  local can_wake = has_any('waiting', 'suspect', 'delayed', 'retrying', 'running', 'timers', 'chores')
  return jobs == indexed and jobs == redis.call('HLEN', BODIES)
    and (jobs == 0 or redis.call('HEXISTS', META, 'sequence') == 1)
    and size('parked') == size('waiters') and (can_wake or not has_any('parked'))
    and (has_any('running') or not has_any('slots'))
    and has_any('tenants') == has_any('newest') and has_any('labels') == has_any('labelled')
    and redis.call('HLEN', PREFIX .. 'relays') <= size('chores')
    and redis.call('HLEN', TAKEN) == size('taken_at')
end

local function require_whole()
  if not is_whole() then error({err = 'DAMAGED some of its keys are missing'}) end
end
