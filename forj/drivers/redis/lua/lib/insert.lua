-- Stores new jobs.
--include lib/records.lua

-- What enforces controls; nil until a job has some. A script makes its functions anew at each run,
-- and these would add a quarter to the cost of a lone push.
local enforcer
local function make_enforcer()
--include lib/controls.lua
  return {
    refuse_unknown = refuse_unknown, admit = admit, absorb = absorb, stored = stored,
    withdraw = withdraw, save = save,
  }
end

-- Redis rolls nothing back. After an error halfway through, remove what was written of these jobs:
-- a record with no place in line would never run, and yet its id would be taken.
local function undo_insert(jobs)
  if #jobs == 0 then return end
  local ids = {}
  for i, job in ipairs(jobs) do
    ids[i] = job.id
    if job.controls ~= '' then enforcer.withdraw(job) end
  end
  pcall(unindex, ids)
  for _, name in ipairs({'jobs', 'bodies'}) do redis.pcall('HDEL', PREFIX .. name, unpack(ids)) end
  for _, name in ipairs({'waiting', 'delayed', 'parked'}) do
    redis.pcall('ZREM', PREFIX .. name, unpack(ids))
  end
end

-- Reads one job's four options from ARGV. The first is two digits of priority; and then, if the job
-- has either, "@" if it takes turns or else "=", and its tenant and its labels, each followed by
-- 0xFF. Then delay, time and controls.
local function read_options(at)
  local priority, delay, time, controls = unpack(ARGV, at, at + 3)
  local mark, tenant, labels, state, due_at = '', '', '', 'waiting', NOW
  if #priority > 2 then priority, mark, tenant, labels = string.match(priority, '^(..)(.)([^\255]*)\255(.*)') end
  if delay ~= '0' or time ~= '0' then due_at = digits(math.max(now + delay, time)) end
  if due_at ~= NOW then state = 'delayed' end
  if controls ~= '' then
    enforcer = enforcer or make_enforcer()
    enforcer.refuse_unknown(controls)
  end
  return priority, tenant, mark == '@' and tenant ~= '', labels, state, due_at, controls
end

-- Store the jobs in ARGV after `offset`: their number, their ids and their bodies; then options,
-- for each job, or once for them all.
-- Returns, for each duplicate: its index from 0, and the id and the header of the stored job.
local function insert(offset)
  local count = tonumber(ARGV[offset + 1])
  if count == 0 then return {} end
  local bodies_at, options_at = offset + 1 + count, offset + 2 + 2 * count
  local ids, share_options = {unpack(ARGV, offset + 2, bodies_at)}, #ARGV == options_at + 3
  local stored, taken = redis.call('HMGET', BODIES, unpack(ids)), redis.call('HMGET', TAKEN, unpack(ids))
  local sequence = redis.call('HINCRBY', META, 'sequence', count) - count
  local jobs, bodies, labelled, unsaved, duplicates = {}, {}, {}, {}, {}

  local function flush()
    if #jobs == 0 then return end
    stamp_format()
    redis.call('HSET', BODIES, unpack(bodies))
    if #labelled > 0 then add_labels(labelled) end
    if enforcer then enforcer.save(jobs) else write(jobs) end
    jobs, bodies, labelled = {}, {}, {}
  end

  local is_stored, problem = pcall(function()
    local priority, tenant, has_lane, labels, state, due_at, controls
    for i = 1, count do
      if i == 1 or not share_options then
        priority, tenant, has_lane, labels, state, due_at, controls = read_options(options_at + 4 * (i - 1))
      end
      local id, body = ids[i], ARGV[bodies_at + i]
      local rank = string.format('%s%013d', priority, sequence + i)
      local job = new_record(id, state, rank, tenant, has_lane, due_at, controls)
      local existing = stored[i] or taken[i] or unsaved[id]
      local existing_id = existing and id
        or controls ~= '' and (enforcer.admit(job, unsaved) or enforcer.absorb(job, body, labels, flush))
      if existing_id then
        existing = existing or unsaved[existing_id] or redis.call('HGET', BODIES, existing_id)
        duplicates[#duplicates + 1] = {i - 1, existing_id, existing and header_of(existing)}
      else
        local n, own_labels = #jobs, labels
        if job.later_body then body, own_labels = job.later_body, job.later_labels end
        jobs[n + 1], bodies[2 * n + 1], bodies[2 * n + 2], unsaved[id] = job, id, body, body
        if controls ~= '' then enforcer.stored(job) end
        if own_labels ~= '' then
          n = #labelled
          labelled[n + 1], labelled[n + 2] = id, own_labels
        end
      end
    end
    flush()
  end)
  if is_stored then return duplicates end
  undo_insert(jobs)
  error(type(problem) == 'table' and problem or {err = problem})
end
