-- A queue's keys, and how a job is kept in them. Every script starts with this file.
--
-- KEYS[1] is "forj:{<queue>}:meta", a hash of `format` and `latest` (see `drivers/formats.py`),
-- `sequence`, and `repair` while repair.lua is at work. Beside it:
--   bodies    hash: id -> header, newline, payload. Written once.
--   jobs      hash: id -> the fields that `decode` names, newline, history
--   results   hash: id -> result
--   progress  hash: id -> what its handler last reported
--   notes     hash: name -> text; `expiries` is a sorted set of those that have a lifetime
--   taken     hash: a chosen id -> the header of its job, which has been removed before the end
--             of its retention; `taken_at` is a sorted set of those ids, by when the job ended
--   <state>   a sorted set of ids for each state; see `score`
-- indexes.lua has the keys for tenants and metadata.
--
-- Numbers stay strings wherever they are stored, since Lua would round or slowly reformat them.

local PREFIX = string.sub(KEYS[1], 1, -5)
local META, BODIES, JOBS, RESULTS = KEYS[1], PREFIX .. 'bodies', PREFIX .. 'jobs', PREFIX .. 'results'
local NOTES, TAKEN = PREFIX .. 'notes', PREFIX .. 'taken'

-- A queue's format, or false if nothing has been stored. It refuses one that this script cannot use.
local function known_format(meta)
  local stamp = redis.call('HMGET', meta, 'format', 'latest', 'repair')
  local format = stamp[2] or stamp[1]
  if format and tonumber(stamp[1]) > FORMAT_VERSION then error({err = 'NEWERFORMAT ' .. stamp[1]}) end
  if format and NEEDS_CURRENT_FORMAT and tonumber(format) < FORMAT_VERSION then
    error({err = 'OLDERFORMAT ' .. format})
  end
  if stamp[3] and NEEDS_WHOLE_QUEUE then error({err = 'DAMAGED a repair is under way'}) end
  return format
end

local format = known_format(META)

local function stamp_format()
  if not format then redis.call('HSET', META, 'format', OLDEST_COMPATIBLE, 'latest', FORMAT_VERSION) end
end

-- WAIT covers only its own connection's last write. A repeated call that finds its work done must
-- write all the same, or it would pass for replicated when the first one is not.
local function touch()
  if format then redis.call('HSET', META, 'latest', format) end
end

local function digits(number)
  return string.format('%d', number)
end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local NOW = digits(now)

local function decode(id, text)
  local state, rank, tenant, enqueued_at, changed_at, due_at, attempts, losses, unknown_since,
    cancelling, controls, token, history_at = string.match(
      text, '^(%l+) (%d+)@?(%S*) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d) (%S*) ([^\n]*)\n()')
  return {
    id = id, stored_state = state, state = state,
    rank = rank, -- two digits of priority, then thirteen of dispatch order
    tenant = tenant, -- empty for none
    enqueued_at = enqueued_at, changed_at = changed_at, due_at = due_at,
    attempts = attempts, losses = losses, unknown_since = unknown_since,
    cancelling = cancelling, controls = controls, token = token, stored_token = token,
    history = string.sub(text, history_at),
    lease_ends_at = false, -- kept only as the score in "running"
  }
end

local function encode(job)
  local rank = job.tenant == '' and job.rank or job.rank .. '@' .. job.tenant
  return job.state .. ' ' .. rank .. ' ' .. job.enqueued_at .. ' ' .. job.changed_at .. ' '
    .. job.due_at .. ' ' .. job.attempts .. ' ' .. job.losses .. ' ' .. job.unknown_since .. ' '
    .. job.cancelling .. ' ' .. job.controls .. ' ' .. job.token .. '\n' .. job.history
end

local function score(job)
  local state = job.state
  if state == 'running' then return job.lease_ends_at end
  if state == 'waiting' or state == 'suspect' or state == 'parked' then return job.rank end
  if state == 'delayed' or state == 'retrying' then return job.due_at end
  return job.changed_at
end

-- The jobs with these ids, in order; false where there is none.
local function load(ids)
  if #ids == 0 then return {} end
  local jobs = redis.call('HMGET', JOBS, unpack(ids))
  for i = 1, #jobs do
    jobs[i] = jobs[i] and decode(ids[i], jobs[i])
  end
  return jobs
end

-- The ids at the head of a state, as far as the score `up_to`.
local function first(state, limit, up_to)
  if limit <= 0 then return {} end
  return redis.call('ZRANGE', PREFIX .. state, '-inf', up_to or '+inf', 'BYSCORE', 'LIMIT', 0, limit)
end

-- The first score in a state, or nil.
local function head(state)
  return tonumber(redis.call('ZRANGE', PREFIX .. state, 0, 0, 'WITHSCORES')[2])
end

-- How long it is until a time; -1 for never.
local function wait_for(time)
  return time and math.max(time - now, 0) or -1
end

local function header_of(body)
  return string.match(body, '^[^\n]*')
end

local function note(name)
  local text = redis.call('HGET', NOTES, name)
  local expires_at = text and redis.call('ZSCORE', PREFIX .. 'expiries', name)
  return not (expires_at and tonumber(expires_at) <= now) and text
end

local function wake_workers()
  -- pcall, because a user who may not publish still gets its jobs run, by polling.
  redis.pcall('PUBLISH', PREFIX .. 'wake', '')
end

local function split(text)
  local words = {}
  for word in string.gmatch(text, '%Z+') do words[#words + 1] = word end
  return words
end

-- Two lists with room for each id and a value, since a table that grows is copied at each doubling.
local function pair_lists(ids)
  return {unpack(ids, 1, 2 * #ids)}, {unpack(ids, 1, 2 * #ids)}
end

local function group(groups, key)
  local found = groups[key]
  if not found then
    found = {}
    groups[key] = found
  end
  return found
end

--include indexes.lua

local function remove(state, ids)
  unindex(ids)
  for _, key in ipairs({JOBS, BODIES, RESULTS, PREFIX .. 'progress'}) do
    redis.call('HDEL', key, unpack(ids))
  end
  redis.call('ZREM', PREFIX .. state, unpack(ids))
end

-- Whether an idle worker would sleep through a job that enters this state with these scores.
local function needs_waking(state, entries)
  if state == 'waiting' or state == 'suspect' then
    return redis.call('EXISTS', PREFIX .. state) == 0
  elseif state == 'delayed' or state == 'retrying' then
    local earliest = head(state) or math.huge
    for i = 1, #entries, 2 do
      if tonumber(entries[i]) < earliest then return true end
    end
  end
  return false
end

-- Write up to STEP jobs and move them between the states' sets, in a few commands for them all.
local function write(jobs)
  if #jobs == 0 then return end
  local fields, leaving, entering, owned = {}, {}, {}, {}
  for i = 1, #jobs do
    local job = jobs[i]
    fields[2 * i - 1], fields[2 * i] = job.id, encode(job)
    if job.stored_state and job.stored_state ~= job.state then
      local ids = group(leaving, job.stored_state)
      ids[#ids + 1] = job.id
    end
    local position = score(job)
    if position then
      local entries = group(entering, job.state)
      local n = #entries
      entries[n + 1], entries[n + 2] = position, job.id
    end
    if job.tenant ~= '' and job.stored_state ~= job.state then owned[#owned + 1] = job end
  end
  if #owned > 0 then reindex(owned) end
  for i = 1, #jobs do jobs[i].stored_state = jobs[i].state end
  redis.call('HSET', JOBS, unpack(fields))
  for state, ids in pairs(leaving) do
    redis.call('ZREM', PREFIX .. state, unpack(ids))
  end
  for state, entries in pairs(entering) do
    if needs_waking(state, entries) then wake_workers() end
    redis.call('ZADD', PREFIX .. state, unpack(entries))
  end
end
