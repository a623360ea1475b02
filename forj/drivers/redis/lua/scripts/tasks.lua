#!lua flags=allow-oom
-- Finish maintenance tasks, and take due ones.
--
-- ARGV: limit, lease, then for each finished task: name, when it is due again (-1 for never)
-- Returns: for each task taken {name, a continuation's data or whether a control is in use},
--          and the wait for the next (-1 for none)
--include lib/controls.lua

local TASKS, CONTINUATIONS = PREFIX .. 'chores', PREFIX .. 'relays'

-- The names of other tasks have a space, and a stored control has none.
local function control_named(name)
  return not string.find(name, ' ', 1, true) and decode_control(name)
end

local ended = {}
for i = 3, #ARGV, 2 do
  local name, again_in = ARGV[i], ARGV[i + 1] ~= '-1' and ARGV[i + 1]
  local control = control_named(name)
  if control then again_in = control.rule.finish_task(control, again_in) end
  if again_in then
    redis.call('ZADD', TASKS, 'XX', digits(now + again_in), name)
  else
    ended[#ended + 1] = name
  end
end
if #ended > 0 then
  redis.call('ZREM', TASKS, unpack(ended))
  redis.call('HDEL', CONTINUATIONS, unpack(ended))
end

-- False only where eviction has taken both a continuation's own copy and its job.
local function data_of(name)
  if string.sub(name, 1, #REMINDER) == REMINDER then return 0 end
  local control = control_named(name)
  if control then return control.rule.is_in_use(control) and 1 or 0 end
  local id = string.match(name, '^%S+ (.*)')
  if redis.call('HEXISTS', CONTINUATIONS, name) == 0 and not starts_with(name, CANCELLATION) then
    local job = redis.call('HEXISTS', BODIES, id) == 1 and load({id})[1]
    if job then rules().relay.add(job, name) end
  end
  return redis.call('HGET', CONTINUATIONS, name)
end

local taken, leased, until_at = {}, {}, digits(now + ARGV[2])
local names = first('chores', tonumber(ARGV[1]), NOW)
local copies = #names > 0 and redis.call('HMGET', CONTINUATIONS, unpack(names))
for i, name in ipairs(names) do
  local data = copies[i] or data_of(name)
  if data then
    local n = #taken + 1
    taken[n], leased[2 * n - 1], leased[2 * n] = {name, data}, until_at, name
  else
    redis.call('ZREM', TASKS, name)
  end
end
if #leased > 0 then redis.call('ZADD', TASKS, unpack(leased)) end
return {taken, wait_for(head('chores'))}
