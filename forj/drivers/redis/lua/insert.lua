--include undo.lua

-- A job from its terms in ARGV, and its labels.
local function new_job(id, sequence, terms_at)
  local filing, delay, at, controls = unpack(ARGV, terms_at, terms_at + 3)
  local priority, tenant, labels = filing, '', ''
  if #filing > 2 then priority, tenant, labels = string.match(filing, '^(..)([^\255]*)\255(.*)') end
  local due_at = (delay == '0' and at == '0') and NOW or digits(math.max(now + delay, at))
  return {
    id = id, state = due_at == NOW and 'waiting' or 'delayed',
    rank = priority .. string.format('%013d', sequence), tenant = tenant,
    enqueued_at = NOW, changed_at = NOW, due_at = due_at, controls = controls,
    attempts = '0', losses = '0', unknown_since = '0', cancelling = '0', token = '', history = '',
  }, labels
end

-- Store the jobs in ARGV after `offset`: their number, their ids and their bodies; then filing,
-- delay, time and controls, for each, or once for them all.
-- A filing is two digits of priority; then, if the job has either, its tenant and its labels, each
-- followed by 0xFF. Returns, for each that has a twin: its index from 0, the twin's id and header.
local function insert(offset)
  local count = tonumber(ARGV[offset + 1])
  if count == 0 then return {} end
  local bodies_at, from = offset + 1 + count, offset + 2 + 2 * count
  local ids, stride = {unpack(ARGV, offset + 2, bodies_at)}, #ARGV == from + 3 and 0 or 4
  local stored, taken = redis.call('HMGET', BODIES, unpack(ids)), redis.call('HMGET', TAKEN, unpack(ids))
  local sequence = redis.call('HINCRBY', META, 'sequence', count) - count
  local jobs, bodies, pushed, duplicates, labelled = {}, {}, {}, {}, {}

  local function admit(i)
    local id, body = ids[i], ARGV[bodies_at + i]
    local job, labels = new_job(id, sequence + i, from + stride * (i - 1))
    local twin = stored[i] or taken[i] or pushed[id]
    local holder = not twin and job.controls ~= '' and take_unique_key(job, pushed) or id
    if twin or holder ~= id then
      twin = twin or pushed[holder] or redis.call('HGET', BODIES, holder)
      duplicates[#duplicates + 1] = {i - 1, holder, twin and header_of(twin)}
      return
    end
    local n = #jobs
    jobs[n + 1], bodies[2 * n + 1], bodies[2 * n + 2], pushed[id] = job, id, body, body
    -- What could not start anyway is parked at once, so that no claim has to step over it.
    if job.controls ~= '' and job.state == 'waiting' then park_if_blocked(job) end
    if labels ~= '' then
      n = #labelled
      labelled[n + 1], labelled[n + 2] = id, labels
    end
  end

  local is_stored, problem = pcall(function()
    for i = 1, count do admit(i) end
    if #jobs == 0 then return end
    stamp_format()
    redis.call('HSET', BODIES, unpack(bodies))
    if #labelled > 0 then add_labels(labelled) end
    save(jobs)
  end)
  if is_stored then return duplicates end

  local admitted = {}
  for i, job in ipairs(jobs) do
    admitted[i] = job.id
    if job.unique then redis.pcall('HDEL', NOTES, job.unique.key) end
    if job.state == 'parked' then redis.pcall('ZREM', PREFIX .. 'waiters', waiter_entry(job.token, job)) end
  end
  undo_insert(admitted, problem)
end
