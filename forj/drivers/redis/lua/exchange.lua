#!lua flags=allow-oom
-- Settle finished jobs, take back expired leases, ready what is due, then claim.
-- It runs on a full Redis too, so that workers can drain one.
--
-- ARGV: token, limit, lease; takes_suspect, is_repeat and max_attempts, as one word; the only ids
--       to claim, between NULs;
--       the number of settlements, and their ids; then token, outcome, delay, result and detail,
--       for each, or once for them all
-- Returns: the claimed ids between NULs, their bodies, how long they waited (none for a repeat's),
--          {index from 0, attempt, is_suspect, unknown_for} for those past a plain first attempt,
--          the refused ids, the lost ids, has_suspects, next_due_in, next_chore_in (each -1 for
--          never)
--include shortcuts.lua

local token, limit, lease_ends_at = ARGV[1], tonumber(ARGV[2]), digits(now + ARGV[3])
local takes_suspect, is_repeat = string.sub(ARGV[4], 1, 1) == '1', string.sub(ARGV[4], 2, 2) == '1'
local max_attempts, only = tonumber(string.sub(ARGV[4], 3)), ARGV[5] ~= '' and ARGV[5]
local count = tonumber(ARGV[6])
local settling = {unpack(ARGV, 7, 6 + count)}
local from, stride = 7 + count, #ARGV == 11 + count and 0 or 5
local is_paused, may_be_fresh = note(PAUSED), not (takes_suspect or only)
local TIMED = {'running', 'retrying', 'delayed'}

local function next_due_at()
  local earliest = head('timers') or math.huge
  for _, state in ipairs(TIMED) do earliest = math.min(earliest, head(state) or math.huge) end
  return earliest
end

local function reply(ids, waited, unusual, refused, lost, due_at)
  if redis.call('EXISTS', PREFIX .. 'waiting') == 1 then due_at = now end
  local bodies = #ids > 0 and redis.call('HMGET', BODIES, unpack(ids)) or {}
  for i = 1, #ids do
    if not bodies[i] then error({err = 'DAMAGED a job has lost its payload'}) end
  end
  return {
    table.concat(ids, '\0'), bodies, waited, unusual, refused, lost,
    is_paused and 0 or redis.call('EXISTS', PREFIX .. 'suspect'),
    wait_for(not is_paused and due_at < math.huge and due_at), wait_for(head('chores')),
  }
end

local is_settled = count == 0 or succeed_fresh(settling, from, stride)
if is_settled and may_be_fresh and not (is_repeat or is_paused) then
  local due_at = next_due_at()
  if due_at > now then
    local ids, waited = first('waiting', limit), {}
    if #ids == 0 or start_fresh(ids, token, lease_ends_at, waited) then
      return reply(ids, waited, {}, {}, {}, #ids > 0 and math.min(due_at, lease_ends_at) or due_at)
    end
    may_be_fresh = false -- nothing is due, so the head will be the same below
  end
end

--include transitions.lua
--include controls.lua

local waited = {}

local function settle_all()
  local settled, seen, results, refused = {}, {}, {}, {}
  for i, job in ipairs(load(settling)) do
    local id, at = settling[i], from + stride * (i - 1)
    local held_by, outcome, delay, result, detail = unpack(ARGV, at, at + 4)
    if is_held_by(job, held_by) and not seen[id] then
      settle(job, outcome, delay, detail)
      settled[#settled + 1], seen[id] = job, true
      if result ~= '' then
        local n = #results
        results[n + 1], results[n + 2] = id, result
      end
    else
      refused[#refused + 1] = id
    end
  end
  if #results > 0 then redis.call('HSET', RESULTS, unpack(results)) end
  save(settled)
  return refused
end

-- Only after a lost reply, so it may look through all that is running.
local function held_by_token()
  local held = {}
  for offset = 0, redis.call('ZCARD', PREFIX .. 'running') - 1, STEP do
    local ids = redis.call('ZRANGE', PREFIX .. 'running', offset, offset + STEP - 1)
    for _, job in ipairs(load(ids)) do
      if is_held_by(job, token) then held[#held + 1] = job end
    end
  end
  table.sort(held, function(a, b) return a.rank < b.rank end)
  return held
end

local function advance()
  local lost = {}
  for _, state in ipairs(TIMED) do
    local jobs = load(first(state, STEP, NOW))
    for _, job in ipairs(jobs) do
      if state == 'running' then
        if max_attempts > 0 then expire(job, max_attempts) else lose(job) end
        lost[#lost + 1] = job.id
      else
        make_ready(job, job.due_at)
      end
    end
    save(jobs)
  end
  run_timers()
  return lost
end

local function candidates(state, most)
  if not only then return load(first(state, most)) end
  local jobs = {}
  for _, job in ipairs(load(split(only))) do
    if job and job.state == state then jobs[#jobs + 1] = job end
  end
  return jobs
end

-- Start jobs from the head of a state, and park up to STEP that their limits hold back.
local function take(state, wanted, claimed)
  local parked, PARKING_PAGE = 0, 100
  while #claimed < wanted and parked < STEP do
    local page = math.max(wanted - #claimed, parked > 0 and PARKING_PAGE or 0)
    local changed, parked_before = {}, parked
    for i, job in ipairs(candidates(state, page)) do
      if #claimed == wanted then break end
      changed[i] = job
      if job.controls ~= '' and park_if_blocked(job) then
        parked = parked + 1
      else
        if job.controls ~= '' then take_slots(job) end
        waited[#claimed + 1] = math.max(now - job.changed_at, 0)
        start(job, token, lease_ends_at)
        claimed[#claimed + 1] = job
      end
    end
    save(changed)
    if parked == parked_before then return end
  end
end

local refused = is_settled and {} or settle_all()
-- A repeat's jobs are renewed first, lest this very call take them back.
local claimed = is_repeat and held_by_token() or {}
for i = 1, #claimed do start(claimed[i], token, lease_ends_at) end
write(claimed)
local lost = advance()
local ids, unusual = {}, {}
if #claimed == 0 and not is_paused then
  ids = may_be_fresh and first('waiting', limit) or {}
  if not may_be_fresh or (#ids > 0 and not start_fresh(ids, token, lease_ends_at, waited)) then
    ids, waited = {}, {}
    if takes_suspect then take('suspect', math.min(limit, 1), claimed) end
    take('waiting', limit, claimed)
  end
end

for i = 1, #claimed do
  local job = claimed[i]
  ids[i] = job.id
  if job.attempts ~= '0' or job.losses ~= '0' or job.unknown_since ~= '0' then
    local unknown_for = job.unknown_since == '0' and 0 or now - job.unknown_since
    unusual[#unusual + 1] = {i - 1, job.attempts + 1, is_suspect(job) and 1 or 0, unknown_for}
  end
end
return reply(ids, waited, unusual, refused, lost, next_due_at())
