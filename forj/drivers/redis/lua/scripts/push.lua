#!lua
-- Store new jobs. With no allow-oom flag, a full Redis refuses the script before it starts.
--
-- ARGV and the reply: see lib/insert.lua

local LARGEST_STAMPED = 1024 -- bytes, since to read a stamp is to read its whole body

-- Most jobs are small, ready at once, and have no tenant, metadata or control. Those get a stamp
-- in place of a record, which saves a third of their memory. Returns false if it has stored none.
local function store_stamped()
  local count = tonumber(ARGV[1])
  local priority, delay, at, controls, more = unpack(ARGV, 2 + 2 * count, 6 + 2 * count)
  if count == 0 or more or #priority > 2 or delay ~= '0' or at ~= '0' or controls ~= '' then return false end
  local stored = redis.call('HMGET', BODIES, unpack(ARGV, 2, count + 1))
  local taken, seen = redis.call('HMGET', TAKEN, unpack(ARGV, 2, count + 1)), {}
  for i = 1, count do
    local id = ARGV[1 + i]
    if stored[i] or taken[i] or seen[id] or #ARGV[1 + count + i] > LARGEST_STAMPED then return false end
    seen[id] = true
  end

  local sequence = redis.call('HINCRBY', META, 'sequence', ARGV[1]) - count
  local bodies, entries = list_of_length(2 * count), list_of_length(2 * count)
  local rank_format, time = priority .. '%013d', string.format('%013d', now)
  for i = 1, count do
    local id, rank = ARGV[1 + i], string.format(rank_format, sequence + i)
    bodies[2 * i - 1], bodies[2 * i] = id, rank .. time .. ARGV[1 + count + i]
    entries[2 * i - 1], entries[2 * i] = rank, id
  end
  stamp_format()
  if redis.call('EXISTS', PREFIX .. 'waiting') == 0 then wake_workers() end
  redis.call('HSET', BODIES, unpack(bodies))
  local added = redis.pcall('ZADD', PREFIX .. 'waiting', unpack(entries))
  if type(added) == 'table' then -- Redis rolls nothing back
    redis.call('HDEL', BODIES, unpack(ARGV, 2, count + 1))
    error(added)
  end
  redis.call('HINCRBY', META, 'new', ARGV[1])
  return true
end

-- This goes before the rest is included, since a script makes its functions at each run.
if store_stamped() then return {} end
--include lib/insert.lua

return insert(0)
