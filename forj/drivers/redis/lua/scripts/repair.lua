#!lua flags=allow-oom
-- Take one step in mending a queue that has lost some of its keys.
--
-- Every other script refuses the queue until the last step, and its caller then helps. So the keys
-- that only index or count can be rebuilt from nothing, and a repair that is killed goes on.
--
-- Returns: 0 while there is more to do; else {jobs restored, jobs lost}, or {} if all was whole
--include lib/controls.lua
--include lib/integrity.lua

local LOST_PAYLOAD = 'Redis lost the payload; dispatch it again' -- short, as Redis may be full
local LOST_STATE = 'Redis lost the state of this job, probably by eviction, so it may have run; '
  .. 'retry it if it should run'

local function fail_as_lost(job, reason)
  redis.call('ZREM', PREFIX .. job.state, job.id)
  fail(job, 'lost', reason)
end

-- A record for a job that has none, from what its body and its place in a state still tell.
local function restored(id, state, position)
  local body = redis.call('HGET', BODIES, id)
  local is_json, header = pcall(cjson.decode, body and header_of(body) or '{}')
  if not is_json then header = {} end
  local tenant = string.gsub(header.tenant or '', '[^%w_.~-]', function(byte)
    return string.format('%%%02X', string.byte(byte))
  end)
  local job = new_record(id, state, false, tenant, tenant ~= '' and not header.fifo, NOW, header.follow_up and 'relay=0' or '')
  if state == 'waiting' or state == 'suspect' or state == 'parked' then
    job.rank = string.format('%015d', position % LANED)
  else
    job.rank = string.format('50%013d', redis.call('HINCRBY', META, 'sequence', 1))
  end
  if state == 'delayed' or state == 'retrying' then job.due_at = digits(position) end
  if has_ended(job) then job.changed_at = digits(position) end
  if body then redis.call('HINCRBY', META, 'restored', 1) end
  return job
end

local function check_place(state, id, position)
  local job = load({id})[1]
  if not job then
    redis.call('HSET', JOBS, id, encode(restored(id, state, position)))
  elseif job.is_new then
    redis.call('HSET', JOBS, id, encode(job))
  elseif job.state ~= state then
    redis.call('ZREM', PREFIX .. state, id)
  end
end

local function check_body(id, body)
  if redis.call('HEXISTS', JOBS, id) == 1 then return end
  -- If no record has been lost, a job that has none has never moved.
  local unmoved = redis.call('HGET', META, 'has_records') == '1' and record_from_stamp(body)
  if unmoved then return redis.call('HSET', JOBS, id, unmoved) end
  local job = restored(id, 'failed', now)
  fail_as_lost(job, LOST_STATE)
  redis.call('HSET', JOBS, id, encode(job))
  if job.controls ~= '' then rules().relay.add(job) end
end

local function check_job(id)
  local job = load({id})[1]
  if not job then return end -- a scan may meet it twice
  if redis.call('HEXISTS', BODIES, id) == 0 then
    if job.state == 'succeeded' or job.state == 'cancelled' then
      redis.call('ZREM', PREFIX .. job.state, id)
      return redis.call('HDEL', JOBS, id)
    end
    -- It stays as a failed job, so that whoever asks after it learns what happened.
    redis.call('HSET', BODIES, id, cjson.encode({name = LOST_JOB, refusal = 'no payload'}) .. '\nnull')
    redis.call('HINCRBY', META, 'lost', 1)
    job.controls = ''
    fail_as_lost(job, LOST_PAYLOAD)
  elseif job.state == 'parked' then -- a claim parks it again if it must wait
    redis.call('ZREM', PREFIX .. 'parked', id)
    make_ready(job, job.changed_at)
  end
  redis.call('HSET', JOBS, id, encode(job))
  job.lease_ends_at = NOW
  redis.call('ZADD', PREFIX .. job.state, job.state == 'waiting' and 'CH' or 'NX', score(job), id)
  for _, control in ipairs(controls_of(job)) do control.rule.restore(control, job) end
  if job.state == 'failed' then failure_index().add({job}) end
  if job.tenant ~= '' and not redis.call('ZSCORE', PREFIX .. 'newest', newest_entry(job)) then
    job.stored_state = false
    reindex({job})
  end
  local sequence = tonumber(string.sub(job.rank, 3))
  if sequence > tonumber(redis.call('HGET', META, 'sequence') or 0) then
    redis.call('HSET', META, 'sequence', digits(sequence))
  end
end

-- Removes an entry of a hash by id if its job has gone, and returns whether it stays.
local function keep_with_job(name, id)
  local has_job = redis.call('HEXISTS', JOBS, id) == 1
  if not has_job then redis.call('HDEL', PREFIX .. name, id) end
  return has_job
end

local function count_slots()
  for _, id in ipairs(redis.call('ZRANGE', PREFIX .. 'running', 0, -1)) do
    for _, control in ipairs(controls_of(load({id})[1])) do control.rule.recount(control) end
  end
end

-- Each pass scans one key, and visits its entries.
local passes = {}
local function pass(command, name, visit)
  passes[#passes + 1] = {command = command, key = PREFIX .. name, visit = visit}
end
for _, state in ipairs(STATES) do
  pass('ZSCAN', state, function(id, position) check_place(state, id, position) end)
end
pass('HSCAN', 'bodies', check_body)
pass('HSCAN', 'jobs', check_job)
pass('HSCAN', 'results', function(id) keep_with_job('results', id) end)
pass('HSCAN', 'progress', function(id) keep_with_job('progress', id) end)
pass('HSCAN', 'journals', function(id)
  if not keep_with_job('journals', id) then redis.call('DEL', journal_of(id)) end
end)
pass('HSCAN', 'labelled', function(id, labels)
  if keep_with_job('labelled', id) then add_labels({id, labels}) end
end)
pass('HSCAN', 'notes', function(key, value)
  rule_of(key).repair_entry(key, value)
  if starts_with(key, LISTED) and key ~= LISTED then set_listed(key, true) end
  if starts_with(key, SCHEDULE) then add_task(REMINDER .. key, 0) end
end)
pass('HSCAN', 'relays', function(name) add_task(name, 0) end)
pass('HSCAN', 'taken', function(id) redis.call('ZADD', PREFIX .. 'taken_at', 'NX', NOW, id) end)
pass('ZSCAN', 'taken_at', function(id)
  if redis.call('HEXISTS', TAKEN, id) == 0 then redis.call('ZREM', PREFIX .. 'taken_at', id) end
end)

local number, cursor = string.match(redis.call('HGET', META, 'repair') or '', '(%d+) (%d+)')
if not number then
  if is_whole() then return {} end
  number, cursor = 1, '0'
  redis.call('HSET', META, 'has_records', count_jobs() == redis.call('HLEN', BODIES) and 1 or 0)
  redis.call('HSET', META, 'repair', '1 0', 'restored', 0, 'lost', 0, 'in_line', 0)
  for _, name in ipairs({'tenants', 'turns', 'newest', 'due', 'labels', 'slots', 'waiters', 'lines'}) do
    redis.call('DEL', PREFIX .. name)
  end
  redis.call('DEL', PREFIX .. 'listed', PREFIX .. 'failures', PREFIX .. 'failure_of')
  redis.call('HDEL', ENTRIES, LISTED)
end

local current = passes[tonumber(number)]
if current then
  local page = redis.call(current.command, current.key, cursor, 'COUNT', PAGE_SIZE)
  for i = 1, #page[2], 2 do current.visit(page[2][i], page[2][i + 1]) end
  redis.call('HSET', META, 'repair', (page[1] == '0' and number + 1 or number) .. ' ' .. page[1])
  return 0
end

count_slots()
local totals = redis.call('HMGET', META, 'restored', 'lost')
redis.call('HDEL', META, 'repair', 'restored', 'lost', 'has_records', 'new')
wake_workers()
return totals
