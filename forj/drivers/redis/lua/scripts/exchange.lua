#!lua flags=allow-oom
-- A worker's one call: settle, move what time has moved, and claim. `sql/exchange.py` does the same.
-- It runs on a full Redis too, so that workers can drain one.
--
-- ARGV: 1 token, 2 limit, 3 lease
--       4 a digit each for takes_suspect, is_repeat and fewest_lanes, and then max_attempts
--       5 the only ids to claim, between NULs; empty for any
--       6 the number of settlements; then their ids
--       then each one's token, outcome, delay, result and detail; only once if all have the same
-- Returns: the claimed ids between NULs, their bodies, how long they waited (none for a repeat's),
--          {index from 0, attempt, is_suspect, unknown_for} for those past a plain first attempt,
--          the refused ids, the lost ids, has_suspects, next_due_in, next_task_in (each -1 for
--          never), the expired ids
--include lib/fast_path.lua
--include lib/turns.lua

local token, limit, lease_ends_at = ARGV[1], tonumber(ARGV[2]), digits(now + ARGV[3])
local takes_suspect, is_repeat = string.sub(ARGV[4], 1, 1) == '1', string.sub(ARGV[4], 2, 2) == '1'
local max_attempts, only = tonumber(string.sub(ARGV[4], 4)), ARGV[5] ~= '' and ARGV[5]
local count = tonumber(ARGV[6])
local settling = {unpack(ARGV, 7, 6 + count)}
local FIELDS, fields_at = 5, 7 + count
local are_alike = #ARGV == fields_at + FIELDS - 1
local is_paused, paused_tenants = unpack(redis.call('HMGET', ENTRIES, PAUSED, PAUSED_TENANTS))
local TIMED = {'running', 'retrying', 'delayed'}

local function settlement(i)
  local at = are_alike and fields_at or fields_at + FIELDS * (i - 1)
  return ARGV[at], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], ARGV[at + 4]
end

local function next_due_at()
  if redis.call('EXISTS', PREFIX .. 'timers', PREFIX .. 'retrying', PREFIX .. 'delayed') == 0 then
    return head('running') or math.huge
  end
  local earliest = head('timers') or math.huge
  for _, state in ipairs(TIMED) do earliest = math.min(earliest, head(state) or math.huge) end
  return earliest
end

local function reply(ids, waited, unusual, refused, lost, due_at, expired, bodies)
  if redis.call('EXISTS', PREFIX .. 'waiting') == 1 then due_at = now end
  bodies = bodies or #ids > 0 and redis.call('HMGET', BODIES, unpack(ids)) or {}
  for i = 1, #ids do
    if not bodies[i] then error({err = 'DAMAGED a job has lost its payload'}) end
  end
  return {
    table.concat(ids, '\0'), bodies, waited, unusual, refused, lost,
    is_paused and 0 or redis.call('EXISTS', PREFIX .. 'suspect'),
    wait_for(not is_paused and due_at < math.huge and due_at), wait_for(head('chores')), expired,
  }
end

-- The fast path goes before the rest is included, since a script makes its functions at each run.
local is_settled = count == 0 or succeed_plain(settling, settlement)
if is_settled and not (takes_suspect or only or is_repeat or is_paused or paused_tenants) then
  local due_at, ids, entries = next_due_at()
  local turn_size = limit >= LARGE_CLAIM and LARGE_CLAIM / string.sub(ARGV[4], 3, 3) or 1
  if due_at > now and has_lanes() then ids, entries = waiting_in_turn(limit, turn_size)
  elseif due_at > now then ids = first('waiting', limit) end
  local waited, bodies
  if ids then waited, bodies = start_plain(ids, token, lease_ends_at, not entries) end
  if waited then
    if entries and #entries > 0 then
      redis.call('ZREM', PREFIX .. 'turns', unpack(entries))
      end_turn(entries[#entries])
    end
    return reply(ids, waited, {}, {}, {}, #ids > 0 and math.min(due_at, lease_ends_at) or due_at, {}, bodies)
  end
end

--include lib/controls.lua

-- Returns the ids that were refused.
local function settle_all()
  local settled, seen, results, refused = {}, {}, {}, {}
  for i, job in ipairs(load(settling)) do
    local id, held_by, outcome, delay, result, detail = settling[i], settlement(i)
    if is_held_by(job, held_by) and not seen[id] then
      settled[#settled + 1], seen[id] = job, true
      if outcome == 'suspended' then
        local last_seen, awaited_length = string.match(result, '(%d+) (%d+)')
        settle(job, outcome, delay, detail, awaited_length)
        -- What it has just begun to wait for may have come while it ran.
        local last_urgent = tonumber(redis.call('HGET', journal_of(id), 'urgent') or 0)
        wake_if_ready(job, journal_length(id), last_urgent > tonumber(last_seen))
      else
        settle(job, outcome, delay, detail)
      end
      if result ~= '' and outcome ~= 'suspended' then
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

-- The worker never got the reply to this claim, so hand it the same jobs again. Their leases start
-- afresh, or `advance` might find them expired. This is rare, so it may read all that is running.
local function repeat_claim()
  local held, ended = {}, {}
  for offset = 0, redis.call('ZCARD', PREFIX .. 'running') - 1, CHUNK_SIZE do
    local ids = redis.call('ZRANGE', PREFIX .. 'running', offset, offset + CHUNK_SIZE - 1)
    for _, job in ipairs(load(ids)) do
      if is_held_by(job, token) then table.insert(repeat_controls(job) and held or ended, job) end
    end
  end
  save(ended)
  table.sort(held, function(a, b) return a.rank < b.rank end)
  for _, job in ipairs(held) do start(job, token, lease_ends_at) end
  write(held)
  return held
end

-- Take back expired leases and ready what is due. Returns the ids whose lease was lost.
local function advance()
  local lost = {}
  for _, state in ipairs(TIMED) do
    local jobs = load(first(state, CHUNK_SIZE, NOW))
    for _, job in ipairs(jobs) do
      if state == 'running' then
        lose(job, max_attempts)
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
  if not only and state == 'waiting' and has_lanes() then return load((waiting_in_turn(most))), true end
  if not only then return load(first(state, most)) end
  local jobs = {}
  for _, job in ipairs(load(split(only))) do
    if job and job.state == state then jobs[#jobs + 1] = job end
  end
  return jobs
end

-- Start jobs from the head of a state. Step over a chunk at most that controls hold back.
local function start_from(state, wanted, claimed, waited)
  local stepped_over = 0
  while #claimed < wanted and stepped_over < CHUNK_SIZE do
    local page = math.max(wanted - #claimed, stepped_over > 0 and PARKING_PAGE or 0)
    local changed, held_back = {}, 0
    local jobs, are_in_turn = candidates(state, page)
    for i, job in ipairs(jobs) do
      if #claimed == wanted then break end
      changed[i] = job
      local is_parked = paused_tenants and rules().t.parks(job, paused_tenants)
      if not is_parked and (job.controls == '' or start_controls(job)) then
        waited[#claimed + 1] = math.max(now - job.changed_at, 0)
        start(job, token, lease_ends_at)
        claimed[#claimed + 1] = job
      else
        held_back = held_back + 1
      end
    end
    if are_in_turn and #changed > 0 then end_turn(lane_entry(changed[#changed])) end
    save(changed)
    if held_back == 0 then return end
    stepped_over = stepped_over + held_back
  end
end

local refused = is_settled and {} or settle_all()
local claimed, waited = is_repeat and repeat_claim() or {}, {}
local lost = advance()
if #claimed == 0 and not is_paused then
  if takes_suspect then start_from('suspect', math.min(limit, 1), claimed, waited) end
  start_from('waiting', limit, claimed, waited)
end

local ids, unusual = {}, {}
for i, job in ipairs(claimed) do
  ids[i] = job.id
  if job.attempts ~= '0' or job.losses ~= '0' or job.unknown_since ~= '0' then
    local unknown_for = job.unknown_since == '0' and 0 or now - job.unknown_since
    unusual[#unusual + 1] = {i - 1, job.attempts + 1, is_suspect(job) and 1 or 0, unknown_for}
  end
end
return reply(ids, waited, unusual, refused, lost, next_due_at(), expired)
