#!lua flags=allow-oom
-- Remove a queue's oldest succeeded or cancelled jobs, to make room in a Redis that is full.
--
-- ARGV: about how many bytes to free; 0 only asks
-- Returns: when the oldest of those jobs ended, or -1 if there were none
--include retire.lua

local succeeded, cancelled = head('succeeded') or math.huge, head('cancelled') or math.huge
local state, oldest = succeeded <= cancelled and 'succeeded' or 'cancelled', math.min(succeeded, cancelled)
if oldest == math.huge then return -1 end

local wanted, ids, OVERHEAD = tonumber(ARGV[1]), {}, 256
for _, id in ipairs(first(state, wanted > 0 and STEP or 0)) do
  if wanted <= 0 then break end
  ids[#ids + 1] = id
  wanted = wanted - OVERHEAD - redis.call('HSTRLEN', BODIES, id) - redis.call('HSTRLEN', RESULTS, id)
end
retire(state, ids)
return oldest
