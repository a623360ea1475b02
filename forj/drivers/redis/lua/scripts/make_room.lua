#!lua flags=allow-oom
-- Remove what a queue keeps of its oldest finished work, to make room in a Redis that is full.
--
-- ARGV: about how many bytes to free; 0 only asks
-- Returns: when the oldest of that work ended, and about how many bytes all of it takes; or {}
--include lib/retire.lua

local OVERHEAD, SAMPLES = 256, 50
local wanted = tonumber(ARGV[1])

local function size_of(id)
  return OVERHEAD + redis.call('HSTRLEN', BODIES, id) + redis.call('HSTRLEN', RESULTS, id)
end

local function estimate(state)
  local count, bytes = redis.call('ZCARD', PREFIX .. state), 0
  local stride = math.ceil(count / SAMPLES)
  for rank = 0, count - 1, math.max(stride, 1) do
    bytes = bytes + stride * size_of(redis.call('ZRANGE', PREFIX .. state, rank, rank)[1])
  end
  return bytes
end

local function released_marks()
  local marks = {}
  for _, name in ipairs(first('expiries', CHUNK_SIZE, digits(now + SENT_MARK_TTL))) do
    if string.sub(name, 1, #SENT_MARK) == SENT_MARK then marks[#marks + 1] = name end
  end
  return marks
end

local succeeded, cancelled = head('succeeded') or math.huge, head('cancelled') or math.huge
local state, oldest = succeeded <= cancelled and 'succeeded' or 'cancelled', math.min(succeeded, cancelled)
local marks = released_marks()
if oldest == math.huge and #marks == 0 then return {} end
if wanted == 0 then
  local entries = OVERHEAD * redis.call('ZCARD', PREFIX .. 'expiries')
  return {math.min(oldest, now), estimate('succeeded') + estimate('cancelled') + entries}
end

if #marks > 0 then
  redis.call('HDEL', ENTRIES, unpack(marks))
  redis.call('ZREM', PREFIX .. 'expiries', unpack(marks))
end
local ids = {}
wanted = wanted - OVERHEAD * #marks
for _, id in ipairs(first(state, CHUNK_SIZE)) do
  if wanted <= 0 then break end
  ids[#ids + 1], wanted = id, wanted - size_of(id)
end
retire(state, ids)
return {}
