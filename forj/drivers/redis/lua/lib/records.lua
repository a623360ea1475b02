-- Loads and writes jobs' records. A record is the fields that `decode` names, with spaces between
-- them, then a newline, then the job's history.
--include lib/indexes.lua
--include lib/stamps.lua

local function decode(id, text)
  local state, rank, mark, tenant, enqueued_at, changed_at, due_at, attempts, losses, unknown_since,
    cancelling, controls, token, history_at = string.match(
      text, '^(%l+) (%d+)([@=]?)(%S*) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d) (%S*) ([^\n]*)\n()')
  return {
    id = id, stored_state = state, state = state,
    rank = rank, -- two digits of priority, then thirteen of dispatch order
    tenant = tenant, -- empty for none
    has_lane = mark == '@', -- whether it takes turns; see turns.lua
    enqueued_at = enqueued_at, changed_at = changed_at, due_at = due_at,
    attempts = attempts, losses = losses, unknown_since = unknown_since,
    cancelling = cancelling, controls = controls,
    token = token, stored_token = token, -- of its claim; or, while it is parked, the key
    history = string.sub(text, history_at),
    lease_ends_at = false, -- kept only as the score in "running"
  }
end

local function encode(job)
  local rank = job.tenant == '' and job.rank or job.rank .. (job.has_lane and '@' or '=') .. job.tenant
  return job.state .. ' ' .. rank .. ' ' .. job.enqueued_at .. ' ' .. job.changed_at .. ' '
    .. job.due_at .. ' ' .. job.attempts .. ' ' .. job.losses .. ' ' .. job.unknown_since .. ' '
    .. job.cancelling .. ' ' .. job.controls .. ' ' .. job.token .. '\n' .. job.history
end

-- A job that has had no attempt, and is not yet stored.
local function new_record(id, state, rank, tenant, has_lane, due_at, controls)
  return {
    id = id, state = state, stored_state = false, rank = rank, tenant = tenant, has_lane = has_lane,
    enqueued_at = NOW, changed_at = NOW, due_at = due_at, controls = controls,
    attempts = '0', losses = '0', unknown_since = '0', cancelling = '0', token = '', history = '',
  }
end

-- The job's place in its state's sorted set.
local function score(job)
  local state = job.state
  if state == 'running' then return job.lease_ends_at end
  if state == 'waiting' and job.has_lane then return '1' .. job.rank end -- from LANED up
  if state == 'waiting' or state == 'suspect' or state == 'parked' then return job.rank end
  if state == 'delayed' or state == 'retrying' then return job.due_at end
  return job.changed_at
end

-- The jobs with these ids, in order; false where there is none.
local function load(ids)
  if #ids == 0 then return {} end
  local jobs = redis.call('HMGET', JOBS, unpack(ids))
  for i = 1, #jobs do
    local text = jobs[i] or record_of_new(ids[i])
    local job = text and decode(ids[i], text) or false
    if job and not jobs[i] then job.is_new = true end
    jobs[i] = job
  end
  return jobs
end

-- A script makes its functions anew at each run, so these wait until a job has failed.
local function failure_index()
--include lib/failures.lua
  return failures
end

local function unindex(ids)
  if redis.call('EXISTS', PREFIX .. 'tenants', PREFIX .. 'labelled') == 0 then return end
  local with_tenants = {}
  for _, job in ipairs(load(ids)) do
    if job.tenant ~= '' then with_tenants[#with_tenants + 1], job.state = job, false end
  end
  if #with_tenants > 0 then reindex(with_tenants) end
  remove_labels(ids)
end

local function remove(state, ids)
  unindex(ids)
  if state == 'failed' then failure_index().remove(ids) end
  for _, key in ipairs({JOBS, BODIES, RESULTS, PREFIX .. 'progress'}) do
    redis.call('HDEL', key, unpack(ids))
  end
  redis.call('ZREM', PREFIX .. state, unpack(ids))
  if redis.call('EXISTS', PREFIX .. 'journals') == 0 then return end
  for i, length in ipairs(redis.call('HMGET', PREFIX .. 'journals', unpack(ids))) do
    if length then redis.call('DEL', PREFIX .. 'journal:' .. ids[i]) end
  end
  redis.call('HDEL', PREFIX .. 'journals', unpack(ids))
end

-- Whether an idle worker would sleep through jobs that enter this state with these scores.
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

-- Write a chunk of jobs and move them between the states' sets, in a few commands for them all.
local function write(jobs)
  if #jobs == 0 then return end
  local fields, leaving, entering, with_tenants = list_of_length(2 * #jobs), {}, {}, {}
  for i = 1, #jobs do
    local job = jobs[i]
    local id, state, from_state, position = job.id, job.state, job.stored_state, score(job)
    fields[2 * i - 1], fields[2 * i] = id, encode(job)
    if from_state and from_state ~= state then
      local ids = group(leaving, from_state)
      ids[#ids + 1] = id
    end
    if position then
      local entries = entering[state] or group(entering, state)
      local n = #entries
      entries[n + 1], entries[n + 2] = position, id
    end
    if job.tenant ~= '' and from_state ~= state then
      with_tenants[#with_tenants + 1] = job
    end
  end
  if #with_tenants > 0 then reindex(with_tenants) end
  if leaving.failed then failure_index().remove(leaving.failed) end
  if entering.failed then failure_index().add(jobs) end
  local new = 0
  for i = 1, #jobs do
    local job = jobs[i]
    job.stored_state = job.state
    if job.is_new then new, job.is_new = new + 1, false end
  end
  if new > 0 then redis.call('HINCRBY', META, 'new', -new) end
  redis.call('HSET', JOBS, unpack(fields))
  for state, ids in pairs(leaving) do
    redis.call('ZREM', PREFIX .. state, unpack(ids))
  end
  for state, entries in pairs(entering) do
    if needs_waking(state, entries) then wake_workers() end
    redis.call('ZADD', PREFIX .. state, unpack(entries))
  end
end
