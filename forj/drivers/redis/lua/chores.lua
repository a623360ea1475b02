#!lua flags=allow-oom
-- Finish chores, and take due ones.
--
-- ARGV: limit, lease, then for each finished chore: name, when it is due again (-1 for never)
-- Returns: for each chore taken {name, a relay's data or whether a floating limit is in use},
--          and the wait for the next (-1 for none)
--include transitions.lua
--include controls.lua

local CHORES, RELAYS = PREFIX .. 'chores', PREFIX .. 'relays'

local function floating_limit(name)
  return string.sub(name, 1, 2) == 'f/' and term_of(string.match(name, '(.*)=(%d+)'))
end

for i = 3, #ARGV, 2 do
  local name, again_in = ARGV[i], ARGV[i + 1]
  local limit = floating_limit(name)
  if again_in == '-1' and limit and is_in_use(limit) then again_in = '0' end
  if again_in == '-1' then
    redis.call('ZREM', CHORES, name)
    redis.call('HDEL', RELAYS, name)
  else
    redis.call('ZADD', CHORES, 'XX', digits(now + again_in), name)
  end
  if limit and arm(limit, now) then wake_workers() end -- its value may have risen
end

-- False only where eviction has taken both the relay's own copy and its job.
local function relay_data(name)
  local state, id = string.match(name, '^(%l+) (.*)')
  if redis.call('HEXISTS', RELAYS, name) == 0 and redis.call('HEXISTS', BODIES, id) == 1 then
    add_relay({state = state, id = id})
  end
  return redis.call('HGET', RELAYS, name)
end

local taken = {}
for _, name in ipairs(first('chores', tonumber(ARGV[1]), NOW)) do
  local limit, is_reminder = floating_limit(name), string.sub(name, 1, #REMINDER) == REMINDER
  local data = is_reminder and 0 or limit and (is_in_use(limit) and 1 or 0) or relay_data(name)
  if data then
    redis.call('ZADD', CHORES, digits(now + ARGV[2]), name)
    taken[#taken + 1] = {name, data}
  else
    redis.call('ZREM', CHORES, name)
  end
end
return {taken, wait_for(head('chores'))}
