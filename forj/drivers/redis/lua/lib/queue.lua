-- A queue's keys, the clock, and small helpers. Every script starts with this file.
--
-- KEYS[1] is "forj:{<queue>}:meta", a hash of `format` and `latest` (see drivers/formats.py),
-- `sequence`, `new`, `in_line`, each priority's last `turn`, and `repair` while repair.lua is at work.
-- The keys beside it are:
--   bodies    hash: id -> a stamp or nothing, header, newline, payload
--   jobs      hash: id -> the job's record; see records.lua. A new job may have none: then the
--             stamp tells its rank and when it was stored, and `new` counts it
--   results   hash: id -> result
--   progress  hash: id -> what its handler last reported
--   notes     hash: the key-value store; `expiries` is a sorted set of the keys that have a ttl
--   taken     hash: a chosen id -> the header of its job, which has been removed before the end
--             of its retention; `taken_at` is a sorted set of those ids, by when the job ended
--   <state>   a sorted set of ids for each state; see `score` in records.lua
-- indexes.lua, failures.lua, journal.lua, controls.lua and the files in controls/ list the others.
--
-- Numbers stay strings wherever they are stored, since Lua would round or slowly reformat them.

local PREFIX, META, BODIES, JOBS, RESULTS, ENTRIES, TAKEN
local format -- the queue's, or false if nothing has been stored

-- Point the names above at a queue. It refuses one that this script cannot use.
local function open_queue(meta)
  META, PREFIX = meta, string.sub(meta, 1, -5)
  BODIES, JOBS, RESULTS = PREFIX .. 'bodies', PREFIX .. 'jobs', PREFIX .. 'results'
  ENTRIES, TAKEN = PREFIX .. 'notes', PREFIX .. 'taken'
  local oldest, latest, repair = unpack(redis.call('HMGET', meta, 'format', 'latest', 'repair'))
  format = latest or oldest
  if format and tonumber(oldest) > FORMAT_VERSION then error({err = 'NEWERFORMAT ' .. oldest}) end
  if format and NEEDS_CURRENT_FORMAT and tonumber(format) < FORMAT_VERSION then
    error({err = 'OLDERFORMAT ' .. format})
  end
  if repair and NEEDS_WHOLE_QUEUE then error({err = 'DAMAGED a repair is under way'}) end
end

open_queue(KEYS[1])

local LANED = '1000000000000000' -- added to the score of a waiting job that takes turns

local function digits(number)
  return string.format('%d', number)
end

local now
if IS_GIVEN_THE_TIME then
  now = tonumber(table.remove(ARGV))
else
  local clock = redis.call('TIME')
  now = clock[1] * 1000 + math.floor(clock[2] / 1000)
end
local NOW = digits(now)

local function stamp_format()
  if not format then redis.call('HSET', META, 'format', OLDEST_COMPATIBLE, 'latest', FORMAT_VERSION) end
end

-- WAIT covers only its own connection's last write. So a repeated call that finds its work done
-- must write something, or it would pass for replicated while the first call is not.
local function touch()
  if format then redis.call('HSET', META, 'latest', format) end
end

-- The members at the head of one of the queue's sorted sets, as far as the score `up_to`.
local function first(name, limit, up_to)
  if limit <= 0 then return {} end
  return redis.call('ZRANGE', PREFIX .. name, '-inf', up_to or '+inf', 'BYSCORE', 'LIMIT', 0, limit)
end

-- The first score in one of the queue's sorted sets, or nil.
local function head(name)
  return tonumber(redis.call('ZRANGE', PREFIX .. name, 0, 0, 'WITHSCORES')[2])
end

-- How long it is until a time; -1 for never.
local function wait_for(time)
  return time and math.max(time - now, 0) or -1
end

-- A stamp is 15 digits of rank and 13 of time. A body that has none starts with its header's "{".
local function stamp_of(body)
  if not body or string.byte(body) == 123 then return nil end
  return string.sub(body, 1, 15), string.sub(body, 16, 28)
end

local function header_of(body)
  return string.match(body, '^%d*([^\n]*)')
end

local function get_entry(key)
  local value = redis.call('HGET', ENTRIES, key)
  local expires_at = value and redis.call('ZSCORE', PREFIX .. 'expiries', key)
  if expires_at and tonumber(expires_at) <= now then return false end
  return value
end

local function wake_workers()
  -- pcall, because a user who may not publish still gets its jobs run, by polling.
  redis.pcall('PUBLISH', PREFIX .. 'wake', '')
end

-- The parts of a text that has NULs between them.
local function split(text)
  local words = {}
  for word in string.gmatch(text, '%Z+') do words[#words + 1] = word end
  return words
end

-- A list of this length. Filling it is quicker than growing one, which is copied at each doubling.
local function list_of_length(length)
  return {unpack(KEYS, 1, length)}
end

-- The list under a key, which is made if there is none.
local function group(groups, key)
  local found = groups[key]
  if not found then
    found = {}
    groups[key] = found
  end
  return found
end
