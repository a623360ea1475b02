-- Uniqueness, limits and relays. `sql/controls.py` is the same machine, and says how it works;
-- `core/controls.py` has the form of a job's controls. These keys join those in layout.lua:
--   slots     hash: a concurrency limit's key -> its holders, while it has any
--   waiters   sorted by text: key, rank and id of each parked job
--   starts    sorted by text: key, time and a serial number of each start within a rate's period
--   timers    sorted set: a limit's term, by when to look at it again
--   chores    sorted set: a relay's or a refresh's name, by when it is due
--   relays    hash: a relay's name -> header, newline, result

local function term_of(key, number)
  local kind = string.sub(key, 1, 1)
  local period = kind == 'r' and tonumber(string.match(key, '^r/(%d+)'))
  return {key = key, number = tonumber(number), text = key .. '=' .. number, kind = kind, period = period}
end

-- A job's unique term, its limits, and whether it relays.
local function controls_of(job)
  if not job.limits then
    job.limits = {}
    for key, number in string.gmatch(job.controls, '([^,=]+)=(%d+)') do
      if key == 'relay' then
        job.relays = true
      elseif string.sub(key, 1, 1) == 'u' then
        job.unique = term_of(key, number)
      else
        job.limits[#job.limits + 1] = term_of(key, number)
      end
    end
  end
  return job.unique, job.limits, job.relays
end

local function set_note(name, text, lifetime)
  redis.call('ZREM', PREFIX .. 'expiries', name)
  if not text then return redis.call('HDEL', NOTES, name) end
  redis.call('HSET', NOTES, name, text)
  if lifetime > 0 then redis.call('ZADD', PREFIX .. 'expiries', digits(now + lifetime), name) end
end

-- The job's unique term if that has no window, and the name of its note once it has started.
local function exclusive_of(job)
  local unique = controls_of(job)
  if unique and unique.number == 0 then return unique, unique.key .. '/started' end
end

-- Remove a note if it is this job's, and return whether it was.
local function release(name, job)
  local is_held = note(name) == job.id
  if is_held then set_note(name) end
  return is_held
end

-- The id of the job that will do this one's work: its own, unless it has a twin.
-- `unsaved` has the ids of the jobs that this script has yet to write.
local function take_unique_key(job, unsaved)
  local unique = controls_of(job)
  if not unique then return job.id end
  local holder, exclusive, started_key = note(unique.key), exclusive_of(job)
  -- A note that has outlived an evicted job must not drop its twins for ever.
  if exclusive and holder and not unsaved[holder] and redis.call('HEXISTS', JOBS, holder) == 0 then
    holder = false
  end
  if exclusive and not holder then
    local started = note(started_key)
    local twin = started and load({started})[1]
    holder = twin and twin.state ~= 'running' and started -- it will start again
  end
  if not holder then set_note(unique.key, job.id, unique.number) end
  return holder or job.id
end

-- Keys hold no space, and "!" is the character after it.
local function with_key(key)
  return '[' .. key .. ' ', '(' .. key .. '!'
end

local function waiter_entry(key, job)
  return key .. ' ' .. job.rank .. ' ' .. job.id
end

local function waiters_of(key, count)
  local from, to = with_key(key)
  return redis.call('ZRANGE', PREFIX .. 'waiters', from, to, 'BYLEX', 'LIMIT', 0, count)
end

local function count_starts(rate)
  local from, to = with_key(rate.key)
  local cutoff = string.format('(%s %013d', rate.key, math.max(now - rate.period, 0))
  redis.call('ZREMRANGEBYLEX', PREFIX .. 'starts', from, cutoff)
  return redis.call('ZLEXCOUNT', PREFIX .. 'starts', from, to)
end

-- When the first, or the last, of a rate's starts leaves its period; nil if it has none.
local function start_expires_at(rate, is_first)
  local from, to = with_key(rate.key)
  local found = is_first and redis.call('ZRANGEBYLEX', PREFIX .. 'starts', from, to, 'LIMIT', 0, 1)
    or redis.call('ZREVRANGEBYLEX', PREFIX .. 'starts', to, from, 'LIMIT', 0, 1)
  return found[1] and string.match(found[1], ' (%d+)') + rate.period + 1
end

local function held(key)
  return tonumber(redis.call('HGET', PREFIX .. 'slots', key)) or 0
end

local function room(limit, enqueued_at)
  if limit.period then return limit.number - count_starts(limit) end
  local value, revised_at = string.match(note(limit.key) or '', '^(%d+) ?(%d*)')
  local applies = value and (limit.kind == 'f' or tonumber(enqueued_at) <= tonumber(revised_at))
  return (applies and value or limit.number) - held(limit.key)
end

-- Set a limit's timer, unless it is already set for sooner. Returns whether it has changed.
local function arm(limit, due_at)
  return redis.call('ZADD', PREFIX .. 'timers', 'LT', 'CH', digits(due_at), limit.text) == 1
end

local function is_in_use(limit)
  return held(limit.key) > 0 or #waiters_of(limit.key, 1) > 0
end

local function add_chore(name)
  redis.call('ZADD', PREFIX .. 'chores', 'NX', NOW, name)
end

local function park_if_blocked(job)
  local exclusive, started_key = exclusive_of(job)
  local started = exclusive and note(started_key)
  if started and started ~= job.id and redis.call('HEXISTS', JOBS, started) == 1 then
    enter(job, 'parked', job.changed_at)
    job.token = exclusive.key
    return true
  end
  for _, limit in ipairs((select(2, controls_of(job)))) do
    if room(limit, job.enqueued_at) <= 0 then
      enter(job, 'parked', job.changed_at)
      job.token = limit.key
      if limit.period and arm(limit, start_expires_at(limit, true)) then wake_workers() end
      if limit.kind == 'f' then add_chore(limit.text) end
      return true
    end
  end
  return false
end

local function take_slots(job)
  local exclusive, started_key = exclusive_of(job)
  if exclusive then
    release(exclusive.key, job)
    set_note(started_key, job.id, 0)
  end
  for _, limit in ipairs((select(2, controls_of(job)))) do
    if limit.period then
      local serial = redis.call('HINCRBY', META, 'sequence', 1)
      redis.call('ZADD', PREFIX .. 'starts', 0, string.format('%s %013d %d', limit.key, now, serial))
      arm(limit, now + limit.period + 1)
    else
      redis.call('HINCRBY', PREFIX .. 'slots', limit.key, 1)
    end
    if limit.kind == 'f' then add_chore(limit.text) end
  end
end

-- Wake the first waiters of each key, as many as `counts` says. Returns how many there were.
local function wake(counts)
  local total, entries, ids = 0, {}, {}
  local function flush()
    if #ids == 0 then return end
    redis.call('ZREM', PREFIX .. 'waiters', unpack(entries))
    local jobs = load(ids)
    for _, job in ipairs(jobs) do make_ready(job, job.changed_at) end
    write(jobs)
    total, entries, ids = total + #ids, {}, {}
  end
  for key, count in pairs(counts) do
    if #ids + count > STEP then flush() end
    for _, entry in ipairs(count > 0 and waiters_of(key, count) or {}) do
      entries[#entries + 1], ids[#ids + 1] = entry, string.sub(entry, #key + 18)
    end
  end
  flush()
  return total
end

local function run_timers()
  local budget = STEP
  while budget > 0 do
    local term = first('timers', 1, NOW)[1]
    if not term then return end
    redis.call('ZREM', PREFIX .. 'timers', term)
    local limit = term_of(string.match(term, '(.*)=(%d+)'))
    local free = room(limit, 0)
    local woken = wake({[limit.key] = math.min(free, budget)})
    local has_waiters = #waiters_of(limit.key, 1) > 0
    budget = budget - math.max(woken, 1)
    local again_at = limit.period and start_expires_at(limit, has_waiters)
    if has_waiters and woken < free then again_at = now end -- the budget ran out
    if again_at then arm(limit, again_at) end
  end
end

local function add_relay(job)
  local name, header = job.state .. ' ' .. job.id, header_of(redis.call('HGET', BODIES, job.id))
  local result = redis.call('HGET', RESULTS, job.id) or ''
  redis.call('HSETNX', PREFIX .. 'relays', name, header .. '\n' .. result)
  add_chore(name)
end

-- Or jobs from before a limit was raised would wait as long as newer ones kept coming.
local function reconcile(job, limit)
  local entry = waiters_of(limit.key, 1)[1]
  local waiter = entry and load({string.sub(entry, #limit.key + 18)})[1]
  if not waiter then return end
  for _, theirs in ipairs((select(2, controls_of(waiter)))) do
    if theirs.key == limit.key and theirs.number ~= limit.number then
      local at, size, their_at = tonumber(job.enqueued_at), limit.number, tonumber(waiter.enqueued_at)
      if their_at > at or (their_at == at and theirs.number > size) then
        at, size = their_at, theirs.number
      end
      if (tonumber(string.match(note(limit.key) or '', ' (%d+)')) or 0) < at then
        set_note(limit.key, digits(size) .. ' ' .. digits(at), REVISION_LIFETIME)
      end
    end
  end
end

local function react(job, left, turns)
  local _, limits, relays = controls_of(job)
  for _, limit in ipairs(limits) do
    local key = limit.key
    if left == 'running' and not limit.period then
      if redis.call('HINCRBY', PREFIX .. 'slots', key, -1) <= 0 then
        redis.call('HDEL', PREFIX .. 'slots', key)
      end
      if limit.kind == 'c' then reconcile(job, limit) end
      turns[key] = math.max((turns[key] or 0) + 1, math.min(room(limit, job.enqueued_at), MOST_TURNS))
    elseif (left == 'waiting' or left == 'suspect') and job.state ~= 'running'
      and room(limit, job.enqueued_at) > 0 then
      -- It may have been woken for this key, so the turn passes to the next waiter.
      turns[key] = (turns[key] or 0) + 1
    end
  end
  if has_ended(job) then
    local exclusive, started_key = exclusive_of(job)
    if exclusive then
      release(exclusive.key, job)
      if release(started_key, job) then turns[exclusive.key] = 1 end
    end
    if relays then add_relay(job) end
  end
end

-- Write jobs, and do what their changes of state mean for the others.
local function save(jobs)
  local turns = false
  for i = 1, #jobs do
    local job = jobs[i]
    local left = job.stored_state
    if job.controls ~= '' and left ~= job.state then
      if left == 'parked' then redis.call('ZREM', PREFIX .. 'waiters', waiter_entry(job.stored_token, job)) end
      if job.state == 'parked' then redis.call('ZADD', PREFIX .. 'waiters', 0, waiter_entry(job.token, job)) end
      turns = turns or {}
      react(job, left, turns)
    end
  end
  write(jobs)
  if turns then wake(turns) end
end
