#!lua flags=allow-oom
-- Take a step in the next migration that a queue lacks.
--
-- Returns: the queue's format afterwards
--include lib/records.lua

-- By the format that each leads to. It returns the oldest format whose builds may now use the queue,
-- and whether it has more to do. Until it has ended, no build writes to the queue.
local migrations = {}

local function count_running_as_waiting()
  local key = PREFIX .. 'tenants'
  for _, id in ipairs(redis.call('ZRANGE', PREFIX .. 'running', 0, -1)) do
    local job = load({id})[1]
    if job and job.tenant ~= '' then
      redis.call('HDEL', key, job.tenant .. ' running')
      redis.call('HINCRBY', key, job.tenant .. ' waiting', 1)
    end
  end
end

-- Returns whether it has found any that were left.
local function index_some_failures()
  local done = tonumber(redis.call('HGET', META, 'indexed') or 0)
  local ids = redis.call('ZRANGE', PREFIX .. 'failed', done, done + CHUNK_SIZE - 1)
  if #ids == 0 then return false end
  failure_index().add(load(ids))
  redis.call('HSET', META, 'indexed', done + #ids)
  return true
end

-- Failed jobs are indexed, and then tenants' waiting jobs go into their lanes, a chunk at a time.
migrations[2] = function()
  if index_some_failures() then return 2, true end
  if redis.call('EXISTS', PREFIX .. 'tenants') == 0 then
    redis.call('HDEL', META, 'indexed')
    return 2
  end
  local from = redis.call('HGET', META, 'migrated') or '-inf'
  local page = redis.call('ZRANGE', PREFIX .. 'waiting', from, '(' .. LANED, 'BYSCORE', 'LIMIT', 0, CHUNK_SIZE, 'WITHSCORES')
  for i = 1, #page, 2 do
    local job = load({page[i]})[1]
    if job and job.has_lane then
      redis.call('ZADD', PREFIX .. 'turns', 0, lane_entry(job))
      redis.call('ZADD', PREFIX .. 'waiting', score(job), job.id)
    end
  end
  if #page < 2 * CHUNK_SIZE then
    count_running_as_waiting()
    redis.call('HDEL', META, 'migrated', 'indexed')
    return 2
  end
  redis.call('HSET', META, 'migrated', '(' .. page[#page])
  return 2, true
end

-- Stamp a queue that does not exist yet too. Otherwise an older build could create it in its own format.
if not format then
  stamp_format()
  return FORMAT_VERSION
end
local following = format + 1
if following > FORMAT_VERSION then return tonumber(format) end
local oldest, has_more = migrations[following]()
local reached = has_more and tonumber(format) or following
redis.call('HSET', META, 'format', oldest, 'latest', reached)
return reached
